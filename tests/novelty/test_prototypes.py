"""The cells behind the prototypes, and the scores against them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from skcredal.novelty import _prototypes
from skcredal.novelty._prototypes import Sample, fit_reference, measure
from tests.novelty.rows import gaussians


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 9999), st.integers(5, 200), st.integers(1, 30))
def test_every_prototype_is_the_mean_of_five_to_nine_rows(seed, n_rows, n_classes):
    # With a column for each row, a prototype shows which rows it is made of.
    y = np.random.default_rng(seed).integers(n_classes, size=n_rows)
    sample = Sample(np.arange(n_rows), y, np.ones(n_rows))
    shares = fit_reference(sparse.eye_array(n_rows, format="csr"), sample, 8, n_rows)
    is_member = shares["points"].toarray() > 0
    sizes = is_member.sum(axis=0)
    assert sizes.min() >= 5 and sizes.max() <= 9
    assert_allclose(shares["points"].toarray(), is_member / sizes)
    assert is_member.sum(axis=1).max() == 1 and is_member.sum() > n_rows - 5


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_scores_match_brute_force(container, monkeypatch):
    monkeypatch.setattr(_prototypes, "_SHRINKAGE", 0)
    rng = np.random.default_rng(0)
    (X, y), new = gaussians(rng, 300, 5), gaussians(rng, 50, 5)[0]
    reference = fit_reference(container(X), Sample(y, y, np.ones(300)), 8, 300)
    found = measure(reference, container(new))

    means, white = sparse.csr_array(reference["points"]).toarray().T, np.eye(5)
    if is_dense := container is np.asarray:
        lda = LinearDiscriminantAnalysis(store_covariance=True).fit(X, y)
        new, white = (
            new - X.mean(axis=0),
            np.linalg.cholesky(np.linalg.inv(lda.covariance_)),
        )
    turned = (np.c_[a @ white, np.full(len(a), is_dense)] for a in (new, means))
    angles = cdist(*turned, "cosine")
    first, second, _ = np.sort(
        [angles[:, reference["labels"] == k].min(1) for k in range(3)], 0
    )
    nearest = (cdist(new, means, "sqeuclidean") / reference["radii"]).min(axis=1)
    expected = np.log(np.c_[nearest, first, first / second]) / 2
    assert_allclose(found[:, :3], expected, atol=0.01)
