"""Telling the members apart in the records of skorch's loggers."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from skorch import callbacks as stock

LOGGERS = (
    stock.MlflowLogger,
    stock.NeptuneLogger,
    stock.SacredLogger,
    stock.TensorBoard,
    stock.WandbLogger,
)
# The attributes through which callbacks write. The members' copies share them.
HANDLES = frozenset({"client", "experiment", "run", "sink", "wandb_run", "writer"})


def tag_logger(logger: Any, tag: str, is_last: bool) -> None:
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
    """A stand-in for a logger's handle, which passes on what it does not change."""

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
