"""The aiohttp side: it moves bytes and carries out commands, and knows nothing of loops."""
