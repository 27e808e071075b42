"""Serialize a run config for a worker process, so that it runs the same code there."""

import os
import pickle
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from types import FunctionType, ModuleType
from typing import Any

from ..envs import registry
from ..optional import import_optional
from .config import RunConfig
from .fingerprint import find_imported_modules, get_module_name, is_user_module, walk_dependencies

_lock = threading.Lock()  # cloudpickle's list of modules is the whole process's


class CloudpickleWrapper:
    """A run config for workers, with the user's code as it is now, and the env ids that it uses.

    Pickle alone would send names. A worker would then import a file that may have been edited
    since, or keep one that has been reloaded since, and would miss all that a script had set.
    """

    def __init__(self, run_config: RunConfig) -> None:
        self.config = run_config

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_payload, (self._pickled_payload, os.getpid())

    @cached_property
    def _pickled_payload(self) -> bytes:
        cloudpickle = import_optional("cloudpickle")
        objects = [
            x
            for x, _ in walk_dependencies(
                [self.config.env_config.get_code_objects(), *self.config.custom]
            )
        ]
        env_ids = {x for x in objects if isinstance(x, str) and registry.is_registered(x)}
        env_specs = [registry.resolve_spec(env_id) for env_id in env_ids]
        # An import inside a function must find these very modules, and not duplicates.
        functions = [
            x for x in objects if isinstance(x, FunctionType) and is_user_module(get_module_name(x))
        ]
        payload = (
            self.config,
            env_specs,
            [module for f in functions for module in find_imported_modules(f)],
        )
        names = {
            get_module_name(x) for x in objects if isinstance(x, FunctionType | type | ModuleType)
        }
        names = (names & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value()
        with suppress(TypeError, pickle.PicklingError), _lock, ExitStack() as exit_stack:
            for module in (sys.modules[name] for name in names if is_user_module(name)):
                cloudpickle.register_pickle_by_value(module)
                exit_stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return bytes(cloudpickle.dumps(payload))
        return bytes(cloudpickle.dumps(payload))  # a file with a lock or a window in it is imported


def _unpickle_payload(data: bytes, sender_pid: int) -> CloudpickleWrapper:
    if os.getppid() == sender_pid:
        _exit_with_parent(sender_pid)
    run_config, env_specs, modules = pickle.loads(data)
    registry.register_specs(env_specs)
    sys.modules.update({module.__name__: module for module in modules})
    return CloudpickleWrapper(run_config)


@cache  # one thread for each worker
def _exit_with_parent(parent_pid: int) -> None:
    """If `compare` is killed, its workers would otherwise keep training as orphans."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()
