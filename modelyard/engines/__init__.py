"""What is particular to each inference server. What these modules add to a task never changes, or models restart."""

from modelyard.engines.base import Engine
from modelyard.engines.custom import Custom
from modelyard.engines.llama_cpp import LlamaCpp
from modelyard.engines.sglang import Sglang
from modelyard.engines.vllm import Vllm

ENGINES: dict[str, Engine] = {engine.name: engine for engine in (Vllm(), Sglang(), LlamaCpp(), Custom())}
