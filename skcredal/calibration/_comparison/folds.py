from .._core.rows import selection_folds as selection_folds
