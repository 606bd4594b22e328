from functools import reduce
from itertools import starmap
from operator import add

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import decomposition, linear_model

from ftalign.solvers.boosting import boost
from ftalign.solvers.folded_ridge import Rows, folded_ridge
from ftalign.solvers.logistic import fit_logistic
from ftalign.solvers.pca import fit_pca
from ftalign.solvers.ridge import GRAM_BLOCK, NormalEquations


@given(st.sampled_from([1, 7, 40, GRAM_BLOCK + 30]), st.floats(0.05, 5), st.integers(0, 99))
def test_ridge_from_chunks_matches_sklearn(device, width, penalty, seed):
    torch.manual_seed(seed)
    features, targets, weights = torch.randn(90, width) + 0.5, torch.randn(90, 3) + 2, torch.rand(90) + 0.1
    chunks = zip(*(tensor.to(device).split(32) for tensor in (features, targets, weights)), strict=True)
    solution, bias = reduce(add, starmap(NormalEquations.of, chunks)).solve(penalty)
    reference = linear_model.Ridge(penalty * float(weights.sum())).fit(features.double(), targets, weights.double())
    np.testing.assert_allclose(solution.cpu().T, reference.coef_, atol=2e-4)
    np.testing.assert_allclose(bias.cpu(), reference.intercept_, atol=2e-3)


def test_subtracting_a_fold_equals_leaving_it_out(device):
    features, targets = torch.randn(60, 5, device=device), torch.randn(60, 2, device=device)
    whole, fold, rest = (
        NormalEquations.of(features[rows], targets[rows]) for rows in (slice(None), slice(20), slice(20, None))
    )
    torch.testing.assert_close((whole - fold).solve(0.1), rest.solve(0.1))


def test_a_batch_of_ridges_and_their_held_out_predictions_match_sklearn(device):
    features, targets, folds = torch.randn(2, 90, 6), torch.randn(2, 90, 3), torch.arange(90) % 3
    rows = Rows(torch.ones(2, 90, device=device), folds=folds.to(device), held_out=1)
    found = folded_ridge(features.to(device), targets.to(device), rows, 0.5)
    x, y, strength = features[1].double(), targets[1], 0.5 * float(features[1].var(0, correction=0).mean())
    np.testing.assert_allclose(found.weights[1].cpu().T, linear_model.Ridge(90 * strength).fit(x, y).coef_, atol=1e-4)
    others = linear_model.Ridge(60 * strength).fit(x[folds != 0], y[folds != 0])
    np.testing.assert_allclose(found.predictions[1].cpu()[folds == 0], others.predict(x[folds == 0]), atol=1e-4)


def test_missing_targets_are_left_out_of_a_ridge(device):
    features, known = torch.randn(600, 5), torch.rand(600, 2) > 0.1
    targets = features @ torch.randn(5, 2) + 0.1 * torch.randn(600, 2)
    rows = Rows(torch.ones(600, device=device), known.to(device))
    found = folded_ridge(features.to(device), targets.masked_fill(~known, 9).to(device), rows, 1e-6)
    for column, present in enumerate(known.T):
        reference = linear_model.LinearRegression().fit(features[present], targets[present, column])
        np.testing.assert_allclose(found.weights[:, column].cpu(), reference.coef_, atol=1e-3)


@given(st.integers(1, 6), st.integers(0, 99))
def test_pca_matches_sklearn(device, rank, seed):
    torch.manual_seed(seed)
    samples = torch.randn(50, 6) @ torch.randn(6, 6) + 3
    pca, reference = fit_pca(samples.to(device), rank), decomposition.PCA(rank).fit(samples.double())
    np.testing.assert_allclose(pca.variances.cpu(), reference.explained_variance_, rtol=1e-3, atol=1e-6)
    rebuilt = (pca.project(samples.to(device)) @ pca.components.T + pca.mean).cpu()
    np.testing.assert_allclose(rebuilt, reference.inverse_transform(reference.transform(samples.double())), atol=1e-3)


def test_logistic_matches_sklearn(device):
    features = torch.randn(4000, 3)
    labels = torch.rand(4000) < (features @ torch.tensor([2.0, -1, 0]) + 1).sigmoid()
    reference = linear_model.LogisticRegression(alpha=5, tol=1e-8).fit(features.double(), labels)
    weights = fit_logistic(features.to(device), labels.to(device), 5).cpu()
    np.testing.assert_allclose(weights, [*reference.coef_[0], *reference.intercept_], atol=5e-3)


def test_logistic_stays_finite_on_one_class_and_on_separable_ones():
    features = torch.linspace(-3, 3, 50)[:, None]
    for labels in (features[:, 0] > 0, features[:, 0] < 9):
        weights = fit_logistic(features, labels, 1e-2)
        assert weights.abs().max() < 50
        assert torch.equal(features[:, 0] * weights[0] + weights[1] > 0, labels)


def plain_real_adaboost(binned, labels, rounds, bins, smoothing):
    """Schapire and Singer's domain-partitioning algorithm, one feature at a time."""
    weights = np.where(labels, 0.5 / labels.sum(), 0.5 / (~labels).sum())
    for _ in range(rounds):
        sums = [[np.bincount(column, weights * side, bins) for side in (labels, ~labels)] for column in binned.T]
        best = np.argmin([np.sqrt(positive * negative).sum() for positive, negative in sums])
        table = np.log((sums[best][0] + smoothing) / (sums[best][1] + smoothing)) / 2
        weights = weights * np.exp(np.where(labels, -1, 1) * table[binned[:, best]])
        weights /= weights.sum()
        yield best, table


@given(st.integers(0, 99))
def test_batched_boosting_matches_the_plain_algorithm(device, seed):
    torch.manual_seed(seed)
    binned = torch.randint(6, (2, 300, 10), dtype=torch.uint8)
    labels = (binned[..., 2] % 2 + binned[..., 7] / 3 + torch.randn(2, 300) * 0.4) > 1.5
    found = boost(binned.to(device), labels.to(device), torch.zeros(2, 300, device=device), 5, 6, smoothing=1e-3)
    for row in range(2):
        features, tables = zip(*plain_real_adaboost(binned[row].numpy(), labels[row].numpy(), 5, 6, 1e-3), strict=True)
        assert found.features[row].tolist() == list(features)
        np.testing.assert_allclose(found.tables[row].cpu(), tables, atol=1e-4)
        votes = sum(table[binned[row, :, feature]] for feature, table in zip(features, tables, strict=True))
        np.testing.assert_allclose(found.scores[row].cpu(), votes, atol=1e-3)


def test_the_shortlist_keeps_the_one_useful_feature_among_many(device):
    binned = torch.randint(8, (1, 5000, 300), dtype=torch.uint8, device=device)
    found = boost(binned, binned[..., 123] > 4, torch.zeros(1, 5000, device=device), 1, 8, sample=256, shortlist=4)
    assert found.features.item() == 123
