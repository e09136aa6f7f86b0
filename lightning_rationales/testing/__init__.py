"""Checks that every part must pass, built in or your own.

    from lightning_rationales.testing import check_sampler

    def test_my_sampler():
        check_sampler(MySampler())

Each works on a copy of the part, needs no network, and raises an `AssertionError` that names the broken rule.
"""

from lightning_rationales.testing.backbones import check_backbone
from lightning_rationales.testing.methods import check_method
from lightning_rationales.testing.objectives import check_objective
from lightning_rationales.testing.samplers import check_sampler

__all__ = ["check_backbone", "check_method", "check_objective", "check_sampler"]
