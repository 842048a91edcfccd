"""Whether a program that has made no optimizer yet is likely to make one."""

import re
import sys
import traceback
from types import CodeType, FunctionType

from syncscope.inside.recorder.paths import PortablePaths

_TRAINING = re.compile(r"(torch\.)?optim|\w*[Oo]ptimizers?|Adam\w*|SGD|\w*Trainer")


def may_train() -> bool:
    """By the names in the user's running code, and in the user's functions that this code can call by name."""
    is_users = PortablePaths().is_users
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe()) if is_users(frame.f_code.co_filename)]
    functions = (each for frame in frames for each in [*frame.f_globals.values()] if type(each) is FunctionType)
    codes = [frame.f_code for frame in frames] + [each.__code__ for each in functions]
    return any(_names_an_optimizer(code) for code in codes if is_users(code.co_filename))


def _names_an_optimizer(code: CodeType) -> bool:
    """Also in a function whose definition has not run yet."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return any(map(_TRAINING.fullmatch, code.co_names)) or any(map(_names_an_optimizer, inner))
