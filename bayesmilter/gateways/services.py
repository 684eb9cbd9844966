"""What a worker gives to each of its gateways."""

from typing import NamedTuple

from bayesmilter.gateways.delivery_log import DeliveryLog
from bayesmilter.gateways.dispatcher import Dispatcher
from bayesmilter.learner import Learner
from bayesmilter.meters import Meters


class Services(NamedTuple):
    dispatcher: Dispatcher
    learner: Learner
    meters: Meters
    deliveries: DeliveryLog
    header_name: str
