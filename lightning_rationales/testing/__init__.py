"""Checks that every part must pass, built in or your own.

    from lightning_rationales.testing import check_sampler

    def test_my_sampler():
        check_sampler(MySampler())

Each works on a copy of the part, needs no network, and raises an `AssertionError` that names the broken rule.
"""

from lightning_rationales.testing.models import check_backbone, check_method
from lightning_rationales.testing.selection import check_objective, check_sampler

__all__ = ["check_backbone", "check_method", "check_objective", "check_sampler"]
