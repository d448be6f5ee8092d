"""The names under which files hold each kind of object. They are part of the format."""

from .gmlm import _covariance, _families, _formats, _inference, _links, _model
from .gmlm._families.tensor_normal import TensorNormal
from .gmlm._result import GMLMFit, SelectionPath
from .mtensor import _bases, _models, _product_basis
from .mtensor._dynamics.fit import DynamicsFit
from .mtensor._dynamics.model import DynamicalSystem
from .mtensor._format import MTensor
from .mtensor._problem import Problem
from .mtensor._process import DeferredSpread, KernelSpread, TermSpread
from .mtensor._result import MTensorFit
from .mtensor._solvers.features import Span
from .mtensor._stream import memory
from .mtensor._stream.fit import StreamFit
from .mtensor._surrogate.fit import SurrogateFit

STATUSES = "success", "out_of_steps", "stalled", "separation", "invalid_input", "not_finite"

KINDS: dict[str, type] = {
    **{f"family {name}": kind for name, kind in _families.FAMILIES.items()},
    **{f"format {name}": kind for name, kind in _formats.FORMATS.items()},
    **{f"link {name}": kind for name, kind in _links.LINKS.items()},
    **{f"basis {name}": kind for name, kind in _bases.BASES.items()},
    "family tensor normal": TensorNormal,
    "covariance arma": _covariance.ARMA,
    "covariance equicorrelation": _covariance.Equicorrelation,
    "covariance unstructured": _covariance.Unstructured,
    "gmlm": _model.GMLM,
    "gmlm fit": GMLMFit,
    "selection path": SelectionPath,
    "uncertainty": _inference.Uncertainty,
    "basis group": _product_basis.Group,
    "product basis": _product_basis.ProductBasis,
    "m-tensor": MTensor,
    "kernel model": _models.KernelModel,
    "term model": _models.TermModel,
    "sum model": _models.SumModel,
    "m-tensor fit": MTensorFit,
    "surrogate fit": SurrogateFit,
    "kernel spread": KernelSpread,
    "deferred spread": DeferredSpread,
    "term spread": TermSpread,
    "dynamical system": DynamicalSystem,
    "dynamics fit": DynamicsFit,
    "stream fit": StreamFit,
    "stream memory": memory.Memory,
    "stream reservoir": memory.Reservoir,
    "stream samples": memory.Samples,
    "stream rows": Problem,
    "stream span": Span,
}
