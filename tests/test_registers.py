"""The sums that depend on the processor's registers, compiled for each kind of processor."""

import inspect

import numpy as np
import pytest
from numba import njit

from sc_mxtest._core.models import gram
from sc_mxtest._engine.sums import expansion, panels
from sc_mxtest._engine.sums.bins import Bins

TILES = np.array([[0, 70, 0], [70, 100, 0]])


@pytest.fixture(params=[False, True], ids=["few registers", "many registers"])
def compiled(request, monkeypatch):
    answer = request.param

    def compile_anew(kernel):
        module = inspect.getmodule(kernel.py_func)
        monkeypatch.setattr(module, "has_many_registers", njit(lambda: answer))
        return njit(kernel.py_func)

    return compile_anew


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_sums_against_a_panel(compiled):
    panel, features, genes = normal(100, 32), normal(7, 100), np.arange(7)
    out = np.zeros((7, 1, 32), np.float32)
    compiled(panels.sum_features)(panel, TILES, features, genes, 0, out)
    np.testing.assert_allclose(out[:, 0], features @ panel, atol=1e-4)

    bins = Bins.of(features, TILES)
    out = np.zeros((7, 4, bins.n_bins.max(), 1, 32), np.float32)
    compiled(panels.sum_bins)(panel, TILES, features, bins.order, bins.starts, genes, out)
    moments = [features**k @ panel for k in range(3)] + [features**0 @ panel**2]
    np.testing.assert_allclose(out.sum(axis=(2, 3)), np.stack(moments, axis=1), atol=1e-4)


def test_expansion_of_a_basis(compiled):
    rows, loadings, targets = normal(expansion.GROUP, 6), normal(13, 6), np.arange(2, 13)
    sums = rows.reshape(1, 1, expansion.GROUP, 3, 2).swapaxes(2, 3).copy()
    out = np.zeros((11, expansion.GROUP), np.float32)
    compiled(expansion._expand)(sums, np.array([1]), loadings, np.array([0, 11]), targets, out)
    np.testing.assert_allclose(out, loadings[targets] @ rows.T, atol=1e-5)


def test_gram_product(compiled):
    columns, weight, out = normal(10, 100), normal(90) ** 2, np.zeros((10, 10))
    expected = np.tril(columns[:, 10:] * weight @ columns[:, 10:].T, -1)
    compiled(gram.add_gram)(columns, 10, weight, gram.gram_scratch(10), out)
    np.testing.assert_allclose(out, expected, atol=1e-4)
