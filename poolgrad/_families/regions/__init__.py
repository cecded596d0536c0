"""Pooling over boxes, and deformable convolution."""
