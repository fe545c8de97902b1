"""All that knows about hardware: SIMD lanes, CUDA launches and the batch pipeline."""
