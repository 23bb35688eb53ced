"""The quick way for text that is JSON: one value, or several in a row."""

import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from kubectl_crdsafe.codec.limits import TooDeepError, check_depth
from kubectl_crdsafe.codec.scalars import json_value

_VALUE_START = re.compile(r"\S")


def json_documents(text: bytes) -> list[Any]:
    """Raises `json.JSONDecodeError` if the text is not JSON."""
    try:
        documents = [orjson.loads(text)]
    except orjson.JSONDecodeError:
        documents = list(_each_value(text.decode()))
    _settle(documents, 0)
    return documents


def _each_value(text: str) -> Iterator[Any]:
    """Only the standard decoder says where a value ends, but it also accepts NaN and half characters."""
    decoder = json.JSONDecoder(parse_int=str)
    end = 0
    while found := _VALUE_START.search(text, end):
        start = found.start()
        try:
            end = decoder.raw_decode(text, start)[1]
            yield orjson.loads(text[start:end])
        except orjson.JSONDecodeError as error:
            raise json.JSONDecodeError(error.msg, text, start + error.pos) from None
        except RecursionError:
            raise TooDeepError from None


def _settle(collection: Any, depth: int) -> None:
    """Checks the nesting, and gives numbers the type that they have in the cluster."""
    check_depth(depth)
    for key, value in collection.items() if type(collection) is dict else enumerate(collection):
        kind = type(value)
        if kind is dict or kind is list:
            _settle(value, depth + 1)
        elif kind is float or kind is int:
            collection[key] = json_value(value)
