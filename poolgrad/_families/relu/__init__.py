"""The ReLU that saves one bit per element."""
