"""Text models that select a short rationale and predict from it alone.

The names exported here are the public interface. They load on first use, so importing the
package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_rationales import testing
    from lightning_rationales.audit.findings import Finding
    from lightning_rationales.data.modules import *  # noqa: F403
    from lightning_rationales.errors import InputError
    from lightning_rationales.inference import load
    from lightning_rationales.models.rationalizer import Rationalizer
    from lightning_rationales.objectives import *  # noqa: F403
    from lightning_rationales.records import Selection, Step, UnitScores
    from lightning_rationales.samplers import *  # noqa: F403
    from lightning_rationales.solvers import budget_map, gibbs_marginals, sparsemap

__version__ = "0.1.0"

_EXPORTS = {
    "audit.findings": "Finding",
    "data.modules": (
        "BeerDataModule BoolQDataModule DemoDataModule EraserDataModule EvidenceInferenceDataModule "
        "FeverDataModule MoviesDataModule MultiRCDataModule TableDataModule"
    ),
    "errors": "InputError",
    "inference": "load",
    "models.rationalizer": "Rationalizer",
    "objectives": "Agreement Continuity ControlledL0 KLPrior L0 LossTerm SparsityObjective Supervision",
    "records": "Selection Step UnitScores",
    "samplers": (
        "FirstUnits FullText GaussianSparseMAP GoldRationale GumbelBernoulli GumbelSparseMAP HardKuma "
        "LastUnits MaskSampler Pipeline RandomUnits Reinforce SparseMAP StraightThroughMAP StructuredSoftmax"
    ),
    "solvers": "budget_map gibbs_marginals sparsemap",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = [*sorted(_MODULE_OF), "testing"]


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module(f"{__name__}.testing")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
