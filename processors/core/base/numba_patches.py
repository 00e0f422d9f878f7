"""Halves the time that kernels take to compile, and makes their calls to each other cheap.

Every use of Numba's private parts is in this file, and is why pyproject.toml allows one minor version of Numba.
"""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from llvmlite import binding as llvm
from numba import extending
from numba.core import cgutils, compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.core.typing.typeof import typeof_impl

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


def inner_kernel(function: Function) -> Function:
    """Let kernels call this function. It becomes machine code only as a part of them, and to Python it stays Python."""

    @cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags, context = compiler.Flags(), cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.error_model = False, "numpy"
        library = _Part(context.codegen(), function.__qualname__)
        result = compiler.compile_extra(context.typing_context, context, function, arguments, None, flags, {}, library)
        library.finalize()
        return result

    class Call(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return None if keywords else compiled(tuple(map(_widened, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = compiled(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    infer_global(function, types.Function(Call))
    extending.lower_builtin(function, types.VarArg(types.Any))(call)
    return function


def _widened(kind: Any) -> Any:
    """So that a narrow field of a record does not make a function compile once more."""
    return types.int64 if isinstance(kind, types.Integer) else types.unliteral(kind)


class _Whole(JITCodeLibrary):
    """Code that is optimised once. Most loops are over a few resources, so none is unrolled or vectorised."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _Part(_Whole):
    """Code that is only ever linked into a whole."""

    def _optimize_final_module(self) -> None:
        return

    def _finalize_final_module(self) -> None:
        self._finalized = True


class Compiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Whole(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        collecting = gc.isenabled()
        gc.disable()  # compiling makes millions of objects, and little garbage
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


# Kernels allocate nothing, so they count no references.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": Compiler}


class Reference(types.Type):
    """To Numba, a pointer to a named tuple."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")

    @property
    def key(self) -> Any:
        return self.target


def by_reference(named_tuple: Class) -> Class:
    """Have kernels pass this tuple of arrays as one pointer, and not as some ten words for each array."""

    def typeof(value: Any, context: Any) -> Reference:
        return Reference(typeof_impl.dispatch(tuple)(value, context))

    typeof_impl.register(named_tuple, typeof)
    return named_tuple


def _model(manager: Any, reference: Reference) -> Any:
    pointer = manager.lookup(reference.target).get_value_type().as_pointer()
    return extending.models.PrimitiveModel(manager, reference, pointer)


class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        fields = reference.target.fields
        return reference.target[fields.index(name)] if name in fields else None


def _load_field(_: Any, builder: Any, reference: Reference, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, reference.target.fields.index(name)))


def _unbox(reference: Reference, value: Any, context: Any) -> Any:
    native = context.unbox(reference.target, value)
    pointer = cgutils.alloca_once_value(context.builder, native.value)
    return extending.NativeValue(pointer, native.is_error, native.cleanup)


extending.register_model(Reference)(_model)
extending.infer_getattr(_Fields)
extending.lower_getattr_generic(Reference)(_load_field)
extending.unbox(Reference)(_unbox)
