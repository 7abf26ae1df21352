"""The sizes in some published config.json files."""


def _config(layers, hidden, heads, kv_heads, inner, vocabulary, limit, **others):
    sizes = {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": inner, "vocab_size": vocabulary}
    attention = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "max_position_embeddings": limit}
    return sizes | attention | others


def _qwen3(layers, hidden, heads, kv_heads, inner, limit=40960, **others):
    return _config(layers, hidden, heads, kv_heads, inner, 151936, limit, head_dim=128, sliding_window=None, **others)


def _gpt_oss(layers, experts):
    windows = {"sliding_window": 128, "layer_types": ["sliding_attention", "full_attention"] * (layers // 2)}
    others = {"head_dim": 64, "num_local_experts": experts, "quantization_config": {"quant_method": "mxfp4"}}
    return _config(layers, 2880, 64, 8, 2880, 201088, 131072, **windows, **others)


_FP8 = {"quantization_config": {"quant_method": "fp8"}}
_LATENT = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}
_LATENT |= {"moe_intermediate_size": 2048, "n_shared_experts": 1}
_INT4 = {"config_groups": {"group_0": {"weights": {"num_bits": 4}}}, "ignore": ["lm_head", "re:.*self_attn.*"]}
_LINEAR = {"linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_num_value_heads": 48}
_LINEAR |= {"linear_value_head_dim": 128, "full_attention_interval": 4, "attn_output_gate": True}
_GEMMA = {"num_hidden_layers": 62, "hidden_size": 5376, "intermediate_size": 21504, "model_type": "gemma3_text"}
_GEMMA |= {"num_attention_heads": 32, "num_key_value_heads": 16, "head_dim": 128, "sliding_window": 1024}
_VISION = {"num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304}

CONFIGS = {
    "qwen3-0.6b": _qwen3(28, 1024, 16, 8, 3072, tie_word_embeddings=True),
    "qwen3-4b": _qwen3(36, 2560, 32, 8, 9728, tie_word_embeddings=True),
    "qwen3-8b": _qwen3(36, 4096, 32, 8, 12288),
    "qwen3-32b": _qwen3(64, 5120, 64, 8, 25600),
    "qwen3-30b-a3b": _qwen3(48, 2048, 32, 4, 6144, 262144, num_experts=128, moe_intermediate_size=768),
    "qwen2.5-72b": _config(80, 8192, 64, 8, 29568, 152064, 131072, sliding_window=4096, use_sliding_window=False),
    "qwen3.6-27b": {
        "text_config": _config(64, 5120, 24, 4, 17408, 248320, 262144, head_dim=256, **_LINEAR),
        "vision_config": _VISION,
    },
    "llama-8b": _config(32, 4096, 32, 8, 14336, 128256, 131072),
    "llama-70b": _config(80, 8192, 64, 8, 28672, 128256, 131072),
    "llama-70b-fp8": _config(80, 8192, 64, 8, 28672, 128256, 131072, **_FP8),
    "mistral-7b": _config(32, 4096, 32, 8, 14336, 32000, 32768, model_type="mistral", sliding_window=4096),
    "gemma-3-27b": {"model_type": "gemma3", "text_config": _GEMMA, "vision_config": _VISION},
    "gpt-oss-20b": _gpt_oss(24, 32),
    "gpt-oss-120b": _gpt_oss(36, 128),
    "deepseek-v3": _config(
        61, 7168, 128, 128, 18432, 129280, 163840, n_routed_experts=256, first_k_dense_replace=3, **_LATENT, **_FP8
    ),
    "kimi-k2": _config(
        61,
        7168,
        64,
        64,
        18432,
        163840,
        262144,
        n_routed_experts=384,
        first_k_dense_replace=1,
        quantization_config=_INT4,
        **_LATENT,
    ),
}
