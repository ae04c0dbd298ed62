"""The part of the audit that runs inside the training process. It collects facts and judges none.

`lrkit run` loads this package by its path into a Python that may have no lrkit installed. So it
imports only the standard library and its own modules, and uses torch once the script has imported
that itself. It keeps to what torch 2.0 and Python 3.8 have.
"""
