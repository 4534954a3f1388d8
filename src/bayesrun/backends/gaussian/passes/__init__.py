"""The kernels: a square-root Kalman filter, its smoother, and the derivatives of its likelihood."""
