"""The input gate: whatever users pass, in a form that kernels can take."""
