"""The backbone of the stored networks, whose pickles name this module."""

from torch import nn


class Backbone(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 6), nn.BatchNorm1d(6), nn.Tanh())
