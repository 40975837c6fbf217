"""The parts of docstrings that the network ensembles share."""

from .._utils.docs import docstring_filler

PARTS = {
    "network_options": """\
hidden_layer_sizes : "auto", int or sequence of int, default="auto"
    Widths of the built-in ReLU layers. "auto" is (128, 128), or (256, 256) for
    more than 256 classes. Ignored with `module`.
module : callable or torch.nn.Module, default=None
    Your own backbone. ``module(**module_params)`` must map a batch to features
    of shape ``(batch, width)``; the output layer is added. `X` may then have
    any number of dimensions, and reaches the module as floats, unscaled. An
    instance is copied for each member, with its weights.
module_params : dict, default=None
    Arguments of `module`. `get_params` and `set_params` expose them as
    ``module__<name>``.
max_epochs : "auto" or int, default="auto"
    Length of the training. "auto" goes from 100 epochs for small data down to
    20 for large data, or from 80 to 8 with more than 256 features.
batch_size : "auto" or int, default="auto"
    Largest number of rows in a batch. "auto" is one batch for up to 256 rows,
    then 128, and 256 above 30,000 rows.
learning_rate : "auto" or float, default="auto"
    Adam's first step size, which decays along a cosine unless `callbacks` has
    an ``LRScheduler``. "auto" is 0.01, and 0.003 for the layers of `module`.
early_stopping : "auto" or bool, default="auto"
    Whether each member holds out its own tenth of the rows (2,000 at most).
    If the log loss on those clearly rises, training returns to the best
    weights and ends with a short decay. "auto" is true if `max_epochs` is
    "auto" or a callback monitors a validation score.
batch_norm : bool, default=True
    Whether to normalise the output layer over each batch.
device : str or torch.device, default="auto"
    "cpu", "cuda" or "cuda:<index>". "auto" takes a GPU if there is one.
dtype : {"auto", "float32", "float64"}, default="auto"
    Precision of the networks. "auto" trains in float32, and on the CPU it
    predicts in float64, so that a row's result does not depend on its batch.
    Data of a single batch is float64 throughout. A `module` sees float64 only
    if `X` is float64.
callbacks : list of skorch.callbacks.Callback, default=None
    Callbacks of the skorch nets. ``EarlyStopping`` ends the training; any
    other ``KeyboardInterrupt`` aborts `fit`.
n_jobs : int, default=None
    Number of joblib workers for members with a `module`. Threads of one
    process take turns, since they share torch's random state. The built-in
    members train as one network, on torch's own threads.
verbose : int, default=0
    Whether to show a progress bar.
random_state : int, RandomState instance or None, default=None
    Seeds all the randomness. An int repeats a fit on the same hardware with
    the same number of torch threads. Torch's global state is left as it was.""",
    "network_attributes": """\
history_ : list of dict
    For each epoch, the members' mean ``train_loss``, their log loss on held-out
    rows ``valid_loss`` (with early stopping) and the learning rate ``lr``. It
    loads into a data frame.
nets_ : list of skorch.NeuralNet
    The trained nets: one for all the built-in members, or one for each member
    with a `module`.
device_ : str
    Where the nets are. A model from a GPU unpickles to the CPU if need be.""",
}

fill_docstring = docstring_filler(PARTS)
