# Table II.
_base_ = ["../../../configs/distill/distill_semantickitti.py"]
model = dict(sequence_teacher=None)
