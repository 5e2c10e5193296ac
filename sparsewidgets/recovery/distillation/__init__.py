"""Distillation: the pruned model, or student, is trained to imitate the dense one, or teacher."""
