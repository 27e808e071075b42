"""The files of a run directory. Each is written atomically, and read as untrusted input."""

import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..autodiff.core import Array
from .history import (
    REQUIRED_COLUMNS,
    History,
    format_history_csv,
    parse_history_csv,
    validate_custom_columns,
)
from .validation import is_json_round_trippable, validate_setting

FORMAT_VERSION = 2
SETTINGS_FILE, HISTORY_FILE = "settings.json", "history.csv"
WEIGHTS_FILE, RESULT_FILE = "weights.npz", "result.json"
MAX_BYTES = {
    SETTINGS_FILE: 65_536,
    HISTORY_FILE: 50_000_000,
    WEIGHTS_FILE: 200_000_000,
    RESULT_FILE: 5_000_000,
}
# If one of these changed, the same parameters would silently define a different policy.
ARCHITECTURE_SETTINGS = (
    "env",
    "env_kwargs",
    "table",
    "bumps",
    "bump_width",
    "hidden",
    "activation",
    "std",
    "std_spread",
    "bound_mean",
    "scale_observations",
    "scale_actions",
)


class RunData(NamedTuple):
    """A run as serializable data, with one field for each file."""

    config_dict: dict[str, Any]
    history: History
    state_dict: dict[str, Array]
    result: dict[str, Any]


def create_run_directory(directory: Path, config_dict: dict[str, Any]) -> None:
    """Reserve a new or empty directory for one run, and write its settings."""
    data = (
        json.dumps(_encode_env_kwargs(config_dict), indent=2, ensure_ascii=False).encode() + b"\n"
    )
    _check_size(SETTINGS_FILE, len(data))
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise FileExistsError
        (directory / SETTINGS_FILE).touch(exist_ok=False)  # of two runs that race, one succeeds
    except FileExistsError:
        raise FileExistsError(
            f"{directory} is not a new or empty directory, and a run is never overwritten"
        ) from None
    _write_atomically(directory / SETTINGS_FILE, data)


def create_numbered_run_directory(stem: Path, config_dict: dict[str, Any]) -> Path:
    """Reserve and return the first available directory of stem, stem-2, stem-3 and so on."""
    directory, suffix = stem, 1
    while True:
        try:
            create_run_directory(directory, config_dict)
        except FileExistsError:
            if not directory.exists():  # the conflict is with a parent, so no suffix resolves it
                raise
            suffix += 1
            directory = stem.with_name(f"{stem.name}-{suffix}")
        else:
            return directory


def write_run(directory: Path, run_data: RunData) -> None:
    """Write a reserved directory. result.json goes last, so it never overstates progress."""
    archive = io.BytesIO()
    architecture = _encode_env_kwargs(get_architecture_settings(run_data.config_dict))
    arrays: dict[str, Any] = run_data.state_dict | {"acting": np.array(json.dumps(architecture))}
    np.savez(archive, **arrays)
    _write_atomically(directory / WEIGHTS_FILE, archive.getvalue())
    _write_atomically(directory / HISTORY_FILE, format_history_csv(run_data.history).encode())
    extra_columns = [name for name in run_data.history if name not in REQUIRED_COLUMNS]
    result = run_data.result | {"columns": extra_columns}
    _write_atomically(directory / RESULT_FILE, json.dumps(result).encode() + b"\n")


def _write_atomically(path: Path, data: bytes) -> None:
    """Replace a file so that it is always complete, even during a read or after a crash."""
    temporary_path = path.with_name(f".{path.name}.partial")
    with temporary_path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


def get_env_name(config_dict: dict[str, Any]) -> str:
    return str(config_dict["env"] or config_dict["own"].get("env"))


def get_architecture_settings(config_dict: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that define a run's policy, together with its parameters."""
    names = list(ARCHITECTURE_SETTINGS)
    if config_dict.get("std_spread"):  # initial_std is then the midpoint of σ's range
        names.append("initial_std")
    return {name: config_dict.get(name) for name in names}


def _encode_env_kwargs(config_dict: dict[str, Any]) -> dict[str, Any]:
    """Replace `env_kwargs` by its Python literal, if a JSON round trip would change it."""
    env_kwargs = config_dict.get("env_kwargs")
    if is_json_round_trippable(env_kwargs):
        return config_dict
    return config_dict | {"env_kwargs": repr(env_kwargs)}


def read_run(directory: Path) -> RunData:
    if not directory.is_dir():
        raise ValueError(f"{directory} is not a run directory")
    has_settings = (directory / SETTINGS_FILE).exists()
    if not has_settings and (example := min(directory.glob("*/seed-*"), default=None)):
        raise ValueError(f"{directory} holds a comparison: name one of its runs, such as {example}")
    config_dict = read_settings(directory)
    with _read_file(directory / RESULT_FILE) as data:
        saved = _parse_json_object(data)
        result = {
            "status": str(saved["status"]),
            "steps": int(saved["steps"]),
            "seconds": float(saved["seconds"]),
            "returns": [float(value) for value in saved["returns"]],
            "cut_off": int(saved.get("cut_off", 0)),
        }
        steps, columns = int(saved["steps"]), [*REQUIRED_COLUMNS, *saved.get("columns", [])]
        validate_custom_columns(columns)
    with _read_file(directory / HISTORY_FILE) as data:
        history = parse_history_csv(data.decode("utf-8-sig"), columns)
        if history["steps"].max(initial=0) < steps:
            raise ValueError(f"rows are missing: the run trained for {steps} steps")
    with _read_file(directory / WEIGHTS_FILE) as data:
        state_dict = _parse_npz(data)
        architecture = json.loads(state_dict.pop("acting").item())
        for name, value in get_architecture_settings(config_dict).items():
            trained = architecture.get(name)
            is_setting = trained is not None and name != "env"
            if value != (validate_setting(name, trained) if is_setting else trained):
                raise ValueError(f"trained with {name} {trained}, but {SETTINGS_FILE} has {value}")
    return RunData(config_dict, history, state_dict, result)


def read_settings(path: Path) -> dict[str, Any]:
    """Read and validate a settings file, or the one in a run directory."""
    with _read_file(path / SETTINGS_FILE if path.is_dir() else path, SETTINGS_FILE) as data:
        saved = _parse_json_object(data)
        if "format" in saved:  # a run wrote this file, and used no setting that was added later
            saved = _get_added_settings(saved) | saved
        metadata: dict[str, Any] = {
            "format": saved.pop("format", FORMAT_VERSION),
            "env": saved.pop("env", None),
            "own": saved.pop("own", {}),
            "fingerprints": saved.pop("fingerprints", {}),
        }
        version, env, *mappings = metadata.values()
        if version not in (1, FORMAT_VERSION):
            raise ValueError(
                f"it has format {version!r}, and this release reads 1 to {FORMAT_VERSION}"
            )
        if not (isinstance(env, str | None) and all(isinstance(x, dict) for x in mappings)):
            raise ValueError('"env" must be an id, and "own" and "fingerprints" JSON objects')
        metadata["start_from"] = _validate_start_record(saved.pop("start_from", None))
        return metadata | {name: validate_setting(name, value) for name, value in saved.items()}


def _get_added_settings(saved: dict[str, Any]) -> dict[str, Any]:
    """Return, turned off, the settings that would have an effect but that older runs lack."""
    if "batch_episodes" in saved:
        return {"min_batch_steps": None}
    return {"stagger": False} if saved.get("copies", 1) != 1 else {}


def _validate_start_record(record: Any) -> dict[str, Any] | None:
    field_types = {"folder": str | None, "steps": int, "sha256": str}
    if record is None or (
        isinstance(record, dict)
        and all(isinstance(record.get(name, ...), field_types[name]) for name in field_types)
        and record["steps"] >= 0
    ):
        return record
    raise ValueError(
        '"start_from" in a file only records an earlier warm start: pass start_from to train'
    )


@contextmanager
def _read_file(path: Path, file_type: str | None = None) -> Iterator[bytes]:
    """Yield a file's bytes. Any error in the block becomes a ValueError that names the file.

    `file_type` is the key in MAX_BYTES, and defaults to the file's name.
    """
    if not path.is_file():  # this also excludes devices and pipes, where a read may block forever
        raise ValueError(f"{path} is missing")
    try:
        _check_size(file_type or path.name, path.stat().st_size)
        yield path.read_bytes()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it again as UTF-8") from error
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    except KeyError as error:
        raise ValueError(f"{path} has no key {error}") from error
    except Exception as error:  # json, csv, zipfile and NumPy raise a dozen exception types
        raise ValueError(f"{path} cannot be read: {error}") from error


def _check_size(file_type: str, byte_count: int) -> None:
    if byte_count > (limit := MAX_BYTES[file_type]):
        raise ValueError(f"{byte_count:,} bytes is over the limit of {limit:,} for {file_type}")


def _parse_json_object(data: bytes) -> dict[str, Any]:
    value = json.loads(data, object_pairs_hook=_reject_duplicate_keys)
    if not isinstance(value, dict):
        raise ValueError("it must contain one JSON object")
    return value


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} appears twice")
        mapping[key] = value
    return mapping


def _parse_npz(data: bytes) -> dict[str, Array]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # The uncompressed size, plus 4 KiB per member so that a million empty ones count too.
        _check_size(WEIGHTS_FILE, sum(member.file_size + 4096 for member in archive.infolist()))
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return {name: np.asarray(array) for name, array in arrays.items()}
