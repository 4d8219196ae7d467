"""Deciding which envs, cameras and steps are recorded, and reading their pixels and flags."""
