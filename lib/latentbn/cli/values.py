"""Read the VALUE of `-p NAME VALUE` into the types that papermill hands on unchanged."""

import ast
import warnings
from typing import Any

from latentbn.errors import InputError

_WORDS = {"true": True, "false": False}


def _value(node: ast.expr | None, bare_words: bool) -> Any:
    match node:
        case ast.Constant(value=None | int() | float() | str() as value):
            return value
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
        case ast.Name(id=word) if bare_words:  # The shell took the quotes of ["a","b"].
            return None if word == "null" else word
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            number = _value(operand, False)
            return -number if isinstance(sign, ast.USub) else +number
        case ast.BinOp(ast.Constant() | ast.UnaryOp() as top, ast.Div(), ast.Constant() as bottom):
            return _value(top, False) / _value(bottom, False)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_value(item, bare_words) for item in items]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            entries = {_value(key, bare_words): _value(item, bare_words) for key, item in pairs}
            if all(isinstance(key, str) for key in entries):
                return entries
    raise ValueError(node)


def parameter_value(name: str, text: str) -> Any:
    """A number, fraction, truth value, None, list or dict; or else the text as it stands.

    Papermill turns a tuple or a set into text, so these become lists.

    >>> parameter_value("sizes", "(1/4, 2)"), parameter_value("data_file", "new/x.npy")
    ([0.25, 2], 'new/x.npy')
    """
    if name == "output_dir":
        return text
    bracketed = text.strip()[:1] + text.strip()[-1:] in ("[]", "()", "{}")
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd escapes in what is only a path
            return _value(ast.parse(text.strip(), mode="eval").body, bare_words=bracketed)
    except (ValueError, SyntaxError, TypeError, ArithmeticError) as error:
        if bracketed:
            raise InputError(
                f"Cannot read {text} as the value of {name}. Write a list of numbers and quoted "
                "text, or a dict with quoted keys. If it is meant as text, put it in quotes."
            ) from error
        return text
