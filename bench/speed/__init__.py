"""What the gate costs, beside a direct connection, nginx, vllm-router and LiteLLM. Linux only."""
