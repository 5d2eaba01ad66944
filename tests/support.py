"""What tests in several folders share."""

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_COMMIT = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
