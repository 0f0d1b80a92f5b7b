"""Stable-Baselines3 under budgets. Everything here needs the extra `sb3`."""

try:
    import stable_baselines3  # noqa: F401
except ImportError as error:
    raise ImportError(
        f'Stable-Baselines3 needs an extra: pip install "cirl[sb3]" ({error})'
    ) from None
