"""Stable-Baselines3 under budgets. Everything here needs the extra `sb3`."""

from cirl_envs.errors import needing_extra

with needing_extra("sb3", "Stable-Baselines3"):
    import stable_baselines3  # noqa: F401
