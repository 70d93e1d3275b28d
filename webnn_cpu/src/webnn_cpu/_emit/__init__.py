"""A thin layer over llvmlite's IR builder: registers, control flow and cursors into views."""

from webnn_cpu._emit import functions
from webnn_cpu._emit.code import Code, Module, Variable
from webnn_cpu._emit.memory import Cursor, Outlet, position
from webnn_cpu._emit.registers import Int, Reg, fma, maximum, minimum, select

__all__ = [
    "Code", "Cursor", "Int", "Module", "Outlet", "Reg", "Variable", "fma", "functions", "maximum",
    "minimum", "position", "select",
]  # fmt: skip
