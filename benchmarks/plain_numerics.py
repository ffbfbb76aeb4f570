"""What `numerics.py` puts in the place of each hand-written piece: plain numba, or a library."""

import math
import sys
import warnings

import numpy as np

import sc_mxtest as mx
from sc_mxtest._core.kernels import inline, kernel, maths, simd
from sc_mxtest._core.models import gram, lasso, newton
from sc_mxtest._core.models.fit import Fit
from sc_mxtest._core.models.newton import mean_of
from sc_mxtest._engine.fits import panels as filling
from sc_mxtest._engine.sums import panels, treated
from sc_mxtest._engine.sums.panels import TILE

f32 = np.float32


@kernel
def fill_panel(columns, runs, coefficients, binary, first, panel):
    n_strata = len(coefficients) - len(columns)
    for start, stop, stratum in runs:
        rows = panel[start - first : stop - first]
        np.dot(np.ascontiguousarray(columns[:, start:stop]).T, coefficients[n_strata:], rows)
        for row in rows:
            for column in range(len(row)):
                row[column] += coefficients[stratum, column]
        values = rows.reshape(-1)
        for i in range(len(values)):
            values[i] = mean_of(values[i], binary)


@kernel
def sum_features(panel, tiles, features, genes, first, out):
    for start, stop, stratum in tiles:
        chosen = np.empty((len(genes), stop - start), f32)
        for k in range(len(genes)):
            source, row = features[genes[k], start:], chosen[k]
            for i in range(len(row)):
                row[i] = source[i]
        out[:, stratum] += chosen @ panel[start - first : stop - first]


@kernel
def sum_bins(panel, tiles, residual, order, starts, genes, out):
    width = panel.shape[1]
    sums, values = np.empty(4 * width, f32), panel.reshape(-1)
    for tile in range(len(tiles)):
        start, stratum = tiles[tile, 0], tiles[tile, 2]
        for k in range(len(genes)):
            residuals, cells = residual[genes[k], start:], order[genes[k], start:]
            edges = starts[genes[k], tile]
            for bin_ in range(out.shape[2]):
                if edges[bin_] == edges[bin_ + 1]:
                    continue
                sums[:] = 0
                for i in range(np.uint64(edges[bin_]), np.uint64(edges[bin_ + 1])):
                    row, a = values[(start + cells[i]) * width :], residuals[cells[i]]
                    for j in range(width):
                        c = row[j]
                        sums[j] += c
                        sums[width + j] += c * a
                        sums[2 * width + j] += c * a * a
                        sums[3 * width + j] += c * c
                for moment in range(4):
                    row, part = out[k, moment, bin_, stratum], sums[moment * width :]
                    for j in range(width):
                        row[j] += part[j]


@kernel
def sum_entries(features, tile_edges, cell, target, weights, tile, out):
    for index in range(len(tile_edges) - 1):
        for gene in range(len(features)):
            values = features[gene, index * TILE : (index + 1) * TILE]
            for i in range(len(values)):
                tile[i, gene] = values[i]
        for entry in range(tile_edges[index], tile_edges[index + 1]):
            row = tile[cell[entry]]
            for which in range(2):
                weight, sums = weights[entry, which], out[target[entry], which]
                for gene in range(len(row)):
                    sums[gene] += weight * row[gene]


@kernel
def gram_by_loops(columns, start, weight, scratch, out):
    for j in range(len(columns)):
        column, weighted = columns[j, start:], scratch[0]
        for i in range(len(weight)):
            weighted[i] = weight[i] * column[i]
        for k in range(j):
            other, product = columns[k, start:], f32(0)
            for i in range(len(weight)):
                product += weighted[i] * other[i]
            out[j, k] += product


@kernel
def gram_by_blas(columns, start, weight, scratch, out):
    size, n_columns = len(weight), len(columns)
    scaled = scratch.reshape(-1)[: n_columns * size].reshape(n_columns, size)
    for i in range(size):
        weight[i] = np.sqrt(weight[i])
    for j in range(n_columns):
        column, row = columns[j, start:], scaled[j]
        for i in range(size):
            row[i] = weight[i] * column[i]
    product = scaled @ scaled.T
    for j in range(n_columns):
        for k in range(j):
            out[j, k] += product[j, k]


def _library_lasso(make_model):
    def fit_lasso(response, z, family, rng):
        centre, scale = z.mean(axis=0), z.std(axis=0)
        with warnings.catch_warnings(action="ignore"):
            model = make_model(family.name, z.shape)
            model.fit((z - centre) / scale, response)

        def predict(rows):
            rows = (rows - centre) / scale
            is_classifier = hasattr(model, "predict_proba")
            return model.predict_proba(rows)[:, 1] if is_classifier else model.predict(rows)

        coefficients = model.coef_.ravel()
        return Fit(predict(z), predict, np.flatnonzero(coefficients), coefficients)

    return fit_lasso


def _least_penalty(shape):
    return 1e-2 if shape[0] < shape[1] else 1e-4


def _scikit_learn(family, shape):
    from sklearn.linear_model import LassoCV

    assert family == "gaussian"  # It has no Poisson lasso.
    return LassoCV(cv=lasso.N_FOLDS, eps=_least_penalty(shape), tol=1e-3)


def _glum(family, shape):
    from glum import GeneralizedLinearRegressorCV

    return GeneralizedLinearRegressorCV(
        family={"bernoulli": "binomial"}.get(family, family),
        l1_ratio=1,
        cv=lasso.N_FOLDS,
        n_alphas=30,
        min_alpha_ratio=_least_penalty(shape),
    )


def substitutions():
    """For each variant, the hand-written functions and what replaces them."""
    return {
        "vector type: plain numba and BLAS": {
            filling.fill_panel: fill_panel,
            panels.sum_features: sum_features,
            panels.sum_bins: sum_bins,
            treated._sum_entries: sum_entries,
        },
        "prefetch: none": {simd.prefetch: inline(lambda array, offset: None)},
        "exp32: numba's": {maths.exp32: inline(lambda x: math.exp(x))},
        "log1p32: numba's": {maths.log1p32: inline(lambda x: math.log1p(x))},
        "exp64: numba's": {maths.exp64: inline(lambda x: math.exp(min(max(x, -600.0), 600.0)))},
        "log64 and log1p64: numba's": {
            maths.log64: inline(lambda x: math.log(x)),
            maths.log1p64: inline(lambda x: math.log1p(x)),
        },
        "Gram product: plain numba": {gram.add_gram: gram_by_loops},
        "Gram product: BLAS": {newton.add_gram: gram_by_blas},
        "lasso: scikit-learn": {lasso.fit_lasso: _library_lasso(_scikit_learn)},
        "lasso: glum": {lasso.fit_lasso: _library_lasso(_glum)},
    }


def substitute(variant):
    """Rebind the variant's functions throughout the package, before any kernel is compiled."""
    _ = mx.tl, mx.pp, mx.stats, mx.datasets
    for old, new in substitutions()[variant].items():
        for module in [m for name, m in sys.modules.items() if name.startswith("sc_mxtest")]:
            vars(module).update({name: new for name, value in vars(module).items() if value is old})
