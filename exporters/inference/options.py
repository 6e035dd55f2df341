"""The runtime options that a manifest may set. Others can write files, load libraries or reach the network."""

from ..records.manifest import RuntimeOptions

# Those that are left out run compiled code that a model brings along, or call a service.
_PROVIDERS = {f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "CoreML", "Dml", "Dnnl", "ROCM", "Xnnpack")}
_SESSION_OPTIONS = {
    *("graph_optimization_level", "execution_mode", "execution_order", "use_deterministic_compute"),
    *("intra_op_num_threads", "inter_op_num_threads", "log_severity_level", "log_verbosity_level"),
    *("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"),
    *("session.intra_op.allow_spinning", "session.inter_op.allow_spinning", "session.force_spinning_stop"),
    *("session.disable_prepacking", "session.set_denormal_as_zero", "session.disable_cpu_ep_fallback"),
    *("session.disable_quant_qdq", "session.disable_double_qdq_remover", "session.enable_quant_qdq_cleanup"),
    *("session.qdqisint8allowed", "session.x64quantprecision"),
    *("optimization.enable_gelu_approximation", "optimization.disable_specified_optimizers"),
}


def harmless(options: RuntimeOptions) -> tuple[RuntimeOptions, dict[str, list[str]]]:
    """Returns the options that only tune how a model computes, and by option the names that were left out."""
    kept, providers, session = options.copy(), options.get("providers", []), options.get("session_options", {})
    if providers:
        kept["providers"] = [name for name in providers if name in _PROVIDERS]
    if session:
        kept["session_options"] = {name: value for name, value in session.items() if name in _SESSION_OPTIONS}
    return kept, {
        "providers": [name for name in providers if name not in _PROVIDERS],
        "session_options": [name for name in session if name not in _SESSION_OPTIONS],
    }
