"""A script with a common bug, which knows nothing of lrkit. Have it stopped:

lrkit run --fail-fast -- python examples/faulty.py
"""

import torch
from tiny_lm import Corpus, TinyLM

UPDATES, ACCUMULATION = 600, 4

torch.set_num_threads(1)
corpus, model = Corpus(context=32), TinyLM(context=32, width=32)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.005)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, UPDATES)
for batch in range(UPDATES * ACCUMULATION):
    model.loss(corpus.batch(batch, size=4)).backward()
    if (batch + 1) % ACCUMULATION == 0:
        optimizer.step()
        optimizer.zero_grad()
    scheduler.step()  # The bug: this belongs under the `if`.
print("Trained to the end.")
