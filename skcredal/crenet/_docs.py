"""The parts of docstrings that the network ensembles share."""

from .._utils.docs import docstring_filler

PARTS = {
    "network_options": """\
hidden_layer_sizes : "auto", int or sequence of int, default="auto"
    Widths of the built-in layers. "auto" is (128, 128) for the sharp networks and
    (64, 64) for the smooth ones (see :doc:`/tables`), and twice that for more than
    256 classes. Ignored with `module`, as are the next two.
categorical_features : "from_dtype", array-like or None, default="from_dtype"
    The columns that hold categories: names, indices or a boolean mask. "from_dtype"
    takes the categorical, text and boolean columns, and None takes none.
numeric_embedding : "auto" or bool, default="auto"
    Whether to learn a periodic embedding of each numeric column, which finds steps
    and bumps in it. "auto" is true for up to 64 columns, and for up to 512 whose
    scales differ, so it is false for embeddings and pixels.
module : callable or torch.nn.Module, default=None
    Your own backbone. ``module(**module_params)`` must map a batch to features
    of shape ``(batch, width)``; the output layer is added. `X` may then have
    any number of dimensions, and reaches the module unscaled: as floats, or as
    integer ids if it refuses floats. A dict of arrays becomes keyword arguments.
    An instance is copied for each member, with its weights.
module_params : dict, default=None
    Arguments of `module`. `get_params` and `set_params` expose them as
    ``module__<name>``.
max_epochs : "auto" or int, default="auto"
    Length of the training. "auto" goes from 60 epochs for small data, or 100 with a
    `module`, down to 8 for large data. On small or noisy data it also compares the
    sharp and the smooth built-in networks; a number trains the sharp ones alone.
batch_size : "auto" or int, default="auto"
    Largest number of rows in a batch. "auto" is 256. With a `module`, it is 128
    for between 257 and 30,000 rows.
learning_rate : "auto" or float, default="auto"
    The highest step size, which then decays along a cosine unless `callbacks` has
    an ``LRScheduler``. "auto" is 0.01.
backbone_learning_rate : "auto" or float, default="auto"
    The same for the layers below the head. "auto" follows `learning_rate`, unless
    that is "auto" too and there is a `module`. Its fresh layers then get 0.003,
    and a short trial on held-out rows picks 0.003, 0.0004 or 0.00005 for those
    that come with weights. At 0.0004 or less, those are fine-tuned: "auto" is then
    a few epochs of 32 rows a batch.
weight_decay : "auto" or float, default="auto"
    The optimiser's weight decay. "auto" is 0.3 for the built-in networks, and none
    with a `module` or an `optimizer`.
optimizer : torch.optim.Optimizer class, default=None
    By default ``AdamW``. Bind any further arguments with ``functools.partial``.
class_weight : "balanced" or dict, default=None
    Weights of the classes, which multiply `sample_weight`. "balanced" gives all
    classes the same total. The probabilities are then those of the reweighted
    classes.
early_stopping : "auto" or bool, default="auto"
    Whether each member holds out its own fifth of the rows, or tenth with a
    `module`, unless `fit` gets `X_val`. If the log loss on those clearly rises,
    training ends and returns to earlier weights. They also calibrate the built-in
    networks. "auto" is true if `max_epochs` is "auto", there is an `X_val`, or a
    callback needs a validation score.
batch_norm : bool, default=True
    Whether to normalise the output layer over each batch.
device : str or torch.device, default="auto"
    "cpu", "cuda" or "cuda:<index>". "auto" takes a GPU if the process that trains
    or loads the model has one. `set_params` moves a fitted model.
dtype : {"auto", "float32", "float64"}, default="auto"
    Precision of the networks. "auto" trains in float32, and on the CPU it
    predicts in float64, so that a row's result does not depend on its batch; in
    float32 its last digits do. Data of a single batch is float64 throughout. A
    `module` sees float64 only if `X` is a float64 array.
callbacks : list of skorch.callbacks.Callback, default=None
    Callbacks of the skorch nets, each of which gets its own copy. With one that
    judges a net, such as ``EarlyStopping``, the built-in members train apart. With
    such a one, a checkpoint or a logger, only the sharp networks are trained. See
    :doc:`/networks`.
n_jobs : int, default=None
    Number of joblib workers for members that train apart, as those with a
    `module` do. Threads of one process take turns, since they share torch's random
    state. Stacked members train as one network, on torch's own threads.
verbose : int, default=0
    Whether to show a progress bar.
random_state : int, RandomState instance or None, default=None
    Seeds all the randomness. An int repeats a fit on the same CPU with the same
    number of torch threads; GPU kernels may round differently on each run. Torch's
    global state is left as it was.""",
    "network_attributes": """\
history_ : list of dict
    For each epoch, the members' mean ``train_loss``, the learning rate ``lr``
    and, if there are validation rows, the log loss ``valid_loss`` and the accuracy
    ``valid_acc`` on those. It loads into a data frame.
nets_ : list of skorch.NeuralNet
    The trained nets: one for all the built-in members, or one for each member
    with a `module`.
device_ : str
    Where the nets are. A model from a GPU unpickles to the CPU if need be.""",
}

fill_docstring = docstring_filler(PARTS)
