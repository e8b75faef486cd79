"""The processor that code is generated for, and LLVM's part: from text to function pointers."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import llvmlite.binding as llvm

from ...engine.node import Node


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        flags = self.features.split(",")
        return 64 if "+avx512f" in flags else 32 if "+avx" in flags else 16

    def lanes(self, nodes: Iterable[Node]) -> int:
        """How many entries fit in a vector, of the narrowest array of floats among these."""
        sizes = [x.dtype.itemsize for x in nodes if x.dtype.kind == "f" and x.shape]
        return self.vector_bytes // min(sizes, default=8)

    @property
    def registers(self) -> int:
        """How many vectors fit in registers."""
        return 32 if {"+avx512f", "+neon"} & set(self.features.split(",")) else 16


@functools.cache
def host() -> Target:
    return Target(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@functools.lru_cache(maxsize=64)
def compile_module(text: str, target: Target) -> llvm.ExecutionEngine:
    """An engine that owns the machine code: the code is freed with it, so keep it while in use.

    The text is already in the form wanted, so no optimisation pass runs, only code generation.
    llvmlite holds a lock around each call into LLVM, so any thread may compile.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The engine takes over both the module and the target machine, so neither is shared.
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )
    module = llvm.parse_assembly(text)
    module.verify()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
