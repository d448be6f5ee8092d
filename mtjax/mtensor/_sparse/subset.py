"""Least squares on a set of terms, with stepwise addition and removal."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy

from .dictionary import Dictionary, Term

# A fibre with less than this share of its square outside the span of the others is not added.
_INDEPENDENT = 1e-9
# A squared t-statistic this far past its threshold is not an accident of the search.
_BEYOND_DOUBT = 100.0


def _eliminate(
    matrix: np.ndarray, vector: np.ndarray, choose: Callable[[np.ndarray], int | None], most: int
) -> list[int]:
    """Pivoted Cholesky, in which `choose` sees what each pivot would change in the squared error.

    On the Gram matrix of new fibres this adds them one by one, and on the inverse Gram matrix of
    the present ones it removes them. NaN marks what cannot be chosen.
    """
    diagonal, vector, picks = matrix.diagonal().copy(), vector.copy(), []
    lines = np.empty((min(most, len(vector)), len(vector)))
    while len(picks) < len(lines):
        pick = choose(vector**2 / np.where(diagonal > _INDEPENDENT, diagonal, np.nan))
        if pick is None:
            break
        done, root = lines[: len(picks)], diagonal[pick] ** 0.5
        line = lines[len(picks)] = (matrix[pick] - done[:, pick] @ done) / root
        vector -= line * (vector[pick] / root)
        diagonal -= line**2
        diagonal[pick] = np.nan
        picks.append(pick)
    return picks


def _inverse(gram: np.ndarray) -> np.ndarray:
    """NaN if the matrix is not positive definite."""
    if not gram.size:
        return gram
    factorise, invert = scipy.linalg.get_lapack_funcs(("potrf", "potri"), (gram,))
    factor, failed = factorise(gram)
    upper = np.nan * gram if failed else invert(factor)[0]
    return upper + np.triu(upper, 1).T


def _of_unit_norm(fibres: np.ndarray) -> np.ndarray:
    return fibres / np.maximum(np.linalg.norm(fibres, axis=1, keepdims=True), 1e-300)


class Subset:
    """The fit of `y` on some terms, whose `fibres` have unit norm.

    `floor` is the variance of the known error in `y`, below which a residual tells nothing.
    """

    def __init__(
        self, terms: list[Term], fibres: np.ndarray, gram: np.ndarray, y: np.ndarray, floor: float
    ):
        self.terms, self.fibres, self.gram, self.y, self.floor = terms, fibres, gram, y, floor
        self.inverse = _inverse(gram)
        self.amounts, self.residual = np.zeros(len(terms)), y
        for _ in range(3):  # refinement wins back the digits that the normal equations lose
            self.amounts = self.amounts + self.inverse @ (fibres @ self.residual)
            self.residual = y - self.amounts @ fibres
        self.error = float(self.residual @ self.residual)

    @classmethod
    def of(cls, terms: list[Term], fibres: np.ndarray, y: np.ndarray, floor: float) -> "Subset":
        """From fibres of any norm."""
        fibres = _of_unit_norm(fibres)
        return cls(terms, fibres, fibres @ fibres.T, y, floor)

    def variance(self, error_change: float = 0, terms_change: int = 0) -> float:
        freedom = max(len(self.y) - len(self.terms) - terms_change, 1)
        return max((self.error + error_change) / freedom, self.floor)

    @property
    def is_exact(self) -> bool:
        return self.variance() <= self.floor

    @property
    def evidence(self) -> np.ndarray:
        """The squared t-statistic of each term."""
        return self.amounts**2 / self.inverse.diagonal() / self.variance()

    def held_out_error(self) -> float:
        """The squared error on every other tenth of the rows, in a fit to the rest."""
        odd, error = 10 * np.arange(len(self.y)) // len(self.y) % 2 == 1, 0.0
        for seen in (odd, ~odd):
            amounts = np.linalg.lstsq(self.fibres[:, seen].T, self.y[seen])[0]
            error += float(((self.y - amounts @ self.fibres)[~seen] ** 2).sum())
        return error

    def grown(
        self,
        dictionary: Dictionary,
        candidates: Sequence[Term],
        thresholds: Callable[[np.ndarray], np.ndarray],
        most: int,
    ) -> "Subset":
        """Add candidates, best first, while their squared t-statistics beat their thresholds."""
        new = _of_unit_norm(dictionary.fibres(candidates))
        cross, own, slopes = self.fibres @ new.T, new @ new.T, new @ self.residual
        within, variance = self.inverse @ cross, self.variance()
        outside = own - cross.T @ within
        lost = outside.diagonal() < _INDEPENDENT * (within**2).max(axis=0, initial=1)
        outside[lost, lost] = 0
        bars = thresholds(slopes**2 / np.maximum(outside.diagonal(), _INDEPENDENT) / variance)

        def choose(falls: np.ndarray) -> int | None:
            margins = np.fmax(falls / variance - bars, -np.inf)
            return int(margins.argmax()) if margins.max() > 0 else None

        picks = _eliminate(outside, slopes, choose, most)
        while picks:
            some = cross[:, picks]
            gram = np.block([[self.gram, some], [some.T, own[np.ix_(picks, picks)]]])
            terms, fibres = [candidates[pick] for pick in picks], np.r_[self.fibres, new[picks]]
            larger = Subset(self.terms + terms, fibres, gram, self.y, self.floor)
            # Each new fibre is independent enough, but an old one may no longer be.
            if larger.inverse.diagonal().max() < 100 / _INDEPENDENT:
                return larger
            picks = picks[: len(picks) // 2]
        return self

    def removals(self, thresholds: np.ndarray, most: int) -> tuple[list[int], np.ndarray]:
        """Terms to remove, weakest for their thresholds first, and the variance along the way.

        It stops at a term that is beyond doubt. The first variance is the present one.
        """
        rise, variances = 0.0, [self.variance()]

        def choose(changes: np.ndarray) -> int | None:
            nonlocal rise
            margins = np.fmin(changes / variances[-1] - thresholds, np.inf)
            pick = int(margins.argmin())
            variance = self.variance(rise + changes[pick], -len(variances))
            if margins[pick] > _BEYOND_DOUBT and not variance <= self.floor:
                return None
            rise += changes[pick]
            variances.append(variance)
            return pick

        return _eliminate(self.inverse, self.amounts, choose, max(most, 0)), np.array(variances)

    def without(self, places: Sequence[int]) -> "Subset":
        if not places:
            return self
        kept = np.delete(np.arange(len(self.terms)), places)
        terms, gram = [self.terms[index] for index in kept], self.gram[np.ix_(kept, kept)]
        return Subset(terms, self.fibres[kept], gram, self.y, self.floor)
