"""Low-rank forms of the coefficient tensor."""

from .chains import TensorRing, TensorTrain
from .cp import CP
from .outer import OuterProduct
from .tucker import Tucker

FORMATS = {
    "cp": CP,
    "tucker": Tucker,
    "train": TensorTrain,
    "ring": TensorRing,
    "outer": OuterProduct,
}
