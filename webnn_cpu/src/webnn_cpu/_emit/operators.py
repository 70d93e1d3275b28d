"""Each element-wise operator on registers. Its options follow its operands."""

import math
import operator
from collections.abc import Callable

from webnn.compiler import Term
from webnn_cpu._emit import functions
from webnn_cpu._emit.code import Code
from webnn_cpu._emit.conversions import cast, held_kind
from webnn_cpu._emit.registers import Reg, fma, intrinsic, maximum, minimum, select


def _clamp(x: Reg, low: float, high: float) -> Reg:
    x = x if low == -math.inf else maximum(x, low)
    return x if high == math.inf else minimum(x, high)


def _prelu(x: Reg, slope: Reg | float) -> Reg:
    return select(x < 0, x * slope, x)


_OPERATORS: dict[str, Callable[..., Reg]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": functions.divide,
    "pow": functions.power,
    "max": maximum,
    "min": minimum,
    "equal": Reg.equals,
    "not_equal": Reg.differs,
    "greater": operator.gt,
    "greater_or_equal": operator.ge,
    "lesser": operator.lt,
    "lesser_or_equal": operator.le,
    "logical_and": lambda a, b: a.differs(0) & b.differs(0),
    "logical_or": lambda a, b: a.differs(0) | b.differs(0),
    "logical_xor": lambda a, b: a.differs(0) ^ b.differs(0),
    "logical_not": lambda x: x.equals(0),
    "is_nan": lambda x: x.differs(x),
    "is_infinite": lambda x: abs(x).equals(math.inf),
    "where": lambda condition, a, b: select(condition.differs(0), a, b),
    "identity": lambda x: x,
    "abs": abs,
    "neg": operator.neg,
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    "ceil": lambda x: -functions.floor(-x),
    "floor": functions.floor,
    "round_even": functions.round_even,
    "reciprocal": lambda x: 1 / x,
    "sqrt": lambda x: intrinsic("sqrt", x),
    "exp": functions.exp,
    "log": functions.log,
    "erf": functions.erf,
    "sin": lambda x: functions.from_c_library("sin", x),
    "cos": lambda x: functions.from_c_library("cos", x),
    "tan": lambda x: functions.from_c_library("tan", x),
    "relu": lambda x: maximum(x, 0),
    "clamp": _clamp,
    "prelu": _prelu,
    "leaky_relu": _prelu,
    "sigmoid": functions.sigmoid,
    "tanh": functions.tanh,
    "gelu": functions.gelu,
    "softplus": functions.softplus,
    "softsign": lambda x: x / (abs(x) + 1),
    "elu": lambda x, alpha: select(x < 0, functions.exp_minus_one(x) * alpha, x),
    "hard_swish": lambda x: x * (_clamp(x + 3, 0, 6) * (1 / 6)),
    "hard_sigmoid": lambda x, alpha, beta: _clamp(fma(x, alpha, beta), 0, 1),
    "linear": fma,
}

# About how many instructions each takes, where that is more than a few.
_COSTS = dict.fromkeys(("exp", "log", "erf", "sigmoid", "tanh", "gelu", "softplus", "elu"), 24)
_COSTS |= dict.fromkeys(("pow", "sin", "cos", "tan"), 400) | {"div": 8, "literal": 0, "result": 0}


def cost(terms: tuple[Term, ...]) -> int:
    return 1 + sum(_COSTS.get(term.operator, 1) for term in terms)


def apply(code: Code, term: Term, lanes: int, *arguments: Reg) -> Reg:
    if term.operator == "literal":
        return code.constant(term.numbers[0], held_kind(term.data_type), lanes)
    if term.operator == "cast":
        return cast(arguments[0], term.data_type)
    return _OPERATORS[term.operator](*arguments, *term.numbers).to(held_kind(term.data_type))
