"""What the user's skorch callbacks need in order to serve each member apart."""

import copy
import inspect
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from skorch import callbacks as stock
from skorch.callbacks.scoring import ScoringBase
from torch import Tensor, nn

from .._module import MODULE_PREFIX, CustomBackbone
from .._network import Network

LOGGERS = (
    stock.MlflowLogger,
    stock.NeptuneLogger,
    stock.SacredLogger,
    stock.TensorBoard,
    stock.WandbLogger,
)
# The attributes through which callbacks write. The members' copies share them.
_HANDLES = frozenset({"client", "experiment", "run", "sink", "wandb_run", "writer"})
_CHECKPOINTS = (stock.Checkpoint, stock.TrainEndCheckpoint)


def bare(callbacks: Sequence[Any] | None) -> list[Any]:
    """Drop the names of the callbacks that come as ``(name, callback)``."""
    items = (c[1] if isinstance(c, tuple | list) else c for c in callbacks or ())
    return [item for item in items if item is not None]


def check_callbacks(callbacks: Sequence[Any] | None) -> list[Any]:
    """Refuse what cannot work, and turn classes into instances."""
    checked = []
    for item in callbacks or ():
        is_named = isinstance(item, tuple | list)
        callback = item[1] if is_named else item
        callback = callback() if isinstance(callback, type) else callback
        if isinstance(callback, stock.InputShapeSetter):
            raise ValueError(
                "InputShapeSetter is not supported, since the networks are built "
                "before the callbacks run. The built-in ones adapt to X; give a module "
                "lazy layers, or its input size in module_params."
            )
        if callback is not None and not hasattr(callback, "on_epoch_end"):
            raise TypeError(
                "callbacks must hold skorch callbacks or pairs (name, callback), got "
                f"{callback!r}."
            )
        checked.append((item[0], callback) if is_named else callback)
    return checked


def needs_validation(callback: Any) -> bool:
    """Tell whether a callback reads a score on validation rows."""
    if isinstance(callback, ScoringBase | stock.PassthroughScoring):
        return not callback.on_train
    if isinstance(callback, stock.WandbLogger):
        return bool(callback.save_model)
    return str(getattr(callback, "monitor", "")).startswith("valid_")


def wants_validation(callback: Any) -> bool:
    """Tell whether a callback may read such a score, as one with a function does."""
    return needs_validation(callback) or callable(getattr(callback, "monitor", None))


def needs_own_net(callback: Any) -> bool:
    """Tell whether a callback would mix up members that are stacked in one net."""
    if isinstance(callback, stock.LoadInitState):
        return needs_own_net(callback.checkpoint)
    if isinstance(callback, stock.LRScheduler):
        return "ReduceLROnPlateau" in str(callback.policy)
    if isinstance(callback, stock.ParamMapper):
        return not isinstance(callback, stock.Freezer | stock.Unfreezer)
    method = callback.on_epoch_end
    is_stock = method.__module__.startswith("skorch.")
    return (
        isinstance(callback, ScoringBase | stock.GradientNormClipping)
        or getattr(callback, "monitor", None) is not None
        or (not is_stock and "dataset_valid" in inspect.signature(method).parameters)
    )


def needs_one_training(callback: Any) -> bool:
    """Tell whether a callback judges nets, or keeps files or logs of their training."""
    is_stored = isinstance(callback, (*_CHECKPOINTS, *LOGGERS, stock.LoadInitState))
    return is_stored or needs_own_net(callback)


def picks_weights(callback: Any) -> bool:
    """Tell whether a callback decides when training ends or which weights it keeps."""
    is_restorer = isinstance(callback, stock.Checkpoint) and callback.load_best
    return bool(is_restorer) or isinstance(callback, stock.EarlyStopping)


def copy_callbacks(
    callbacks: Sequence[Any], network: Network, member: int, n_nets: int
) -> list[Any]:
    """Copy the callbacks for one net, with its own files and its own tags in logs."""
    memo: dict[int, Any] = {}
    copies = [_copy(item, memo) for item in callbacks]
    own = bare(copies)
    loaded = [c.checkpoint for c in own if isinstance(c, stock.LoadInitState)]
    tag = f"member{member + 1}" if n_nets > 1 else ""
    for callback in {id(c): c for c in own + loaded}.values():
        if isinstance(callback, stock.ParamMapper):
            _adapt_mapper(callback, network)
        elif isinstance(callback, _CHECKPOINTS):
            if callback in loaded:
                _check_layout(callback, tag)
            _tag_files(callback, tag)
            callback.initialize()
        elif isinstance(callback, LOGGERS) and tag:
            _tag_logger(callback, tag, is_last=member == n_nets - 1)
    return copies


def _copy(callback: Any, memo: dict[int, Any]) -> Any:
    """Copy a callback deeply, but share its output channels and open files."""
    if isinstance(callback, tuple):
        return callback[0], _copy(callback[1], memo)
    if callback is None or id(callback) in memo:
        return memo.get(id(callback))
    clone = memo[id(callback)] = object.__new__(type(callback))
    for name, value in vars(callback).items():
        if isinstance(value, stock.Callback):
            value = _copy(value, memo)
        elif name not in _HANDLES and not name.startswith("f_"):
            with suppress(TypeError):
                value = copy.deepcopy(value, memo)
        vars(clone)[name] = value
    return clone


def _files(checkpoint: Any) -> dict[str, Any]:
    return {k: v for k, v in vars(checkpoint).items() if k.startswith("f_") and v}


def _tagged(path: Any, tag: str) -> Any:
    folder, name = os.path.split(path)
    return type(path)(os.path.join(folder, f"{tag}_{name}")) if tag else path


def _tag_files(checkpoint: Any, tag: str) -> None:
    for name, target in _files(checkpoint).items() if tag else ():
        if not isinstance(target, str | os.PathLike):
            raise ValueError(
                f"{type(checkpoint).__name__} has an open file as {name}, which the "
                "members would overwrite. Pass a file name, and each gets its own."
            )
        setattr(checkpoint, name, _tagged(target, tag))


def _is_saved(checkpoint: Any, tag: str) -> bool:
    names = (n for n in _files(checkpoint).values() if isinstance(n, str | os.PathLike))
    paths = (f"{checkpoint.fn_prefix}{_tagged(name, tag)}" for name in names)
    return any(os.path.exists(os.path.join(checkpoint.dirname, p)) for p in paths)


def _check_layout(checkpoint: Any, tag: str) -> None:
    """Refuse to start afresh beside a checkpoint of stacked members, or the reverse."""
    other, found = ("", "one net") if tag else ("member1", "each member")
    if _is_saved(checkpoint, other) and not _is_saved(checkpoint, tag):
        raise ValueError(
            f"LoadInitState found files for {found} in {checkpoint.dirname!r}, unlike "
            "those of this fit. Resume with the members and the callbacks that saved "
            "them, or use another dirname."
        )


def _adapt_mapper(mapper: stock.ParamMapper, network: Network) -> None:
    """Let a `ParamMapper` use the module's own names, and see unstacked layers."""
    patterns = mapper.patterns
    patterns = patterns if isinstance(patterns, list | tuple) else [patterns]
    full = {name: name for name, _ in network.named_parameters()}
    own = {
        name.removeprefix(MODULE_PREFIX): name
        for name in full
        if name.startswith(MODULE_PREFIX)
    }
    chosen = []
    for pattern in patterns:
        by_own, by_full = (
            [name for _, name in mapper.filter_parameters([pattern], names.items())]
            for names in (own, full)
        )
        # A test such as "not name.startswith('backbone.')" passes every own name.
        is_for_full = len(by_own) == len(own) and 0 < len(by_full) < len(full)
        chosen += by_full if is_for_full and callable(pattern) else by_own or by_full
    if not chosen:
        raise ValueError(
            f"{type(mapper).__name__}({mapper.patterns!r}) matches no parameter. Their "
            f"names start with {list(own or full)[:8]}."
        )
    mapper.patterns = frozenset(chosen).__contains__
    if needs_own_net(mapper):
        layers = (
            network.head if isinstance(network.backbone, CustomBackbone) else network
        )
        mapper.fn = partial(_apply_unstacked, mapper.fn, layers)


def _apply_unstacked(
    function: Callable[[Tensor], Any], layers: nn.Module, parameter: Tensor
) -> None:
    """Hide the members' axis, which would mislead an initialiser about the fan-in."""
    if not any(parameter is stacked for stacked in layers.parameters()):
        function(parameter)
        return
    member = nn.Parameter(parameter.detach()[0], parameter.requires_grad)
    function(member)
    parameter.detach()[0] = member.detach()
    parameter.requires_grad_(member.requires_grad)


def _tag_logger(logger: Any, tag: str, is_last: bool) -> None:
    """File a logger's records under `tag`; only the last member closes the log."""
    for option in ("close_after_train", "terminate_after_train"):
        if hasattr(logger, option) and not is_last:
            setattr(logger, option, False)
    if isinstance(logger, stock.TensorBoard):
        logger.key_mapper = partial(_tagged_key, logger.key_mapper, tag)
    elif isinstance(logger, stock.NeptuneLogger):
        logger.base_namespace = f"{logger.base_namespace.rstrip('/')}/{tag}"
    elif isinstance(logger, stock.WandbLogger):
        logger.wandb_run = _WandbRun(logger.wandb_run, tag)
    else:
        logger.initialize()
        logger.batch_suffix = f"{logger.batch_suffix_}/{tag}"
        logger.epoch_suffix = f"{logger.epoch_suffix_}/{tag}"
        if isinstance(logger, stock.MlflowLogger):
            logger.client = _MlflowClient(logger.client_, tag)


def _tagged_key(key_mapper: Callable[[str], str], tag: str, key: str) -> str:
    return f"{key_mapper(key)}/{tag}"


class _Tagged:
    """A proxy for a logger's handle, which passes on what it does not change."""

    def __init__(self, handle: Any, tag: str) -> None:
        self.handle = handle
        self.tag = tag

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.handle, name)


class _WandbRun(_Tagged):
    def log(self, values: dict[str, Any]) -> None:
        self.handle.log({f"{key}/{self.tag}": value for key, value in values.items()})

    @property
    def dir(self) -> str:
        folder = os.path.join(self.handle.dir, self.tag)
        os.makedirs(folder, exist_ok=True)
        return folder


class _MlflowClient(_Tagged):
    def log_artifact(self, run_id: str, path: Any) -> None:
        self.handle.log_artifact(run_id, path, artifact_path=self.tag)
