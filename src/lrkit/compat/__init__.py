"""Drop-in replacements for schedulers that are copied from one repository to the next."""

try:
    from lrkit.compat import asteroid, audiocaption, encodec, muse, soundstorm, titok
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "torch":
        raise
    raise ModuleNotFoundError(
        'lrkit.compat needs PyTorch. Run `pip install torch`, or install "lrkit[torch]".',
        name="torch",
    ) from None

__all__ = ["asteroid", "audiocaption", "encodec", "muse", "soundstorm", "titok"]
