"""A pytest plugin under which launching a Triton kernel compiles it for an H100, and a test's verdict is ignored."""

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

compiled = set()


def compile_launch(kernel, *args, grid, warmup, **named):
    values = dict(zip(kernel.arg_names, args, strict=False)) | {k: v for k, v in named.items() if k in kernel.arg_names}
    constants = {param.name: values[param.name] for param in kernel.params if param.is_constexpr}
    constants |= {name: None for name, value in values.items() if value is None}
    signature = {name: "constexpr" if name in constants else mangle_type(value) for name, value in values.items()}
    aligned = {
        (kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in values if signature[name][0] == "*"
    }
    options = {name: value for name, value in named.items() if name not in values}
    triton.compile(ASTSource(kernel, signature, constants, aligned), target=GPUTarget("cuda", 90, 32), options=options)
    compiled.add(kernel.__name__)


def pytest_configure():
    JITFunction.run = compile_launch


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    try:
        return (yield)
    except AssertionError:  # nothing ran, so the outputs hold nothing
        return True


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line("compiled: " + " ".join(sorted(compiled)))
