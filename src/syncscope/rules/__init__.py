"""One file for each rule, with its explanation beside its check."""

from syncscope.diagnosis.rule import Rule, SyncRule, TraceRule
from syncscope.rules.allocator_churn import AllocatorChurn
from syncscope.rules.allocator_release import AllocatorRelease
from syncscope.rules.anomaly_detection import AnomalyDetection
from syncscope.rules.background_copy import BackgroundCopy
from syncscope.rules.barrier import Barrier
from syncscope.rules.blocking_upload import BlockingUpload
from syncscope.rules.copy_on_compute_stream import CopyOnComputeStream
from syncscope.rules.copy_to_host import CopyToHost
from syncscope.rules.costly_metrics import CostlyMetrics
from syncscope.rules.cpu_contention import CpuContention
from syncscope.rules.custom_operator import CustomOperator
from syncscope.rules.data_dependent_shape import DataDependentShape
from syncscope.rules.data_parallel import DataParallel
from syncscope.rules.deterministic_fill import DeterministicFill
from syncscope.rules.explicit_synchronize import ExplicitSynchronize
from syncscope.rules.exposed_communication import ExposedCommunication
from syncscope.rules.fp32_products import Fp32Products
from syncscope.rules.full_precision import FullPrecision
from syncscope.rules.grad_scaler import GradScaler
from syncscope.rules.gradient_checkpointing import GradientCheckpointing
from syncscope.rules.heavy_stage import HeavyStage
from syncscope.rules.host_constant import HostConstant
from syncscope.rules.launch_blocking import LaunchBlocking
from syncscope.rules.launch_queue_full import LaunchQueueFull
from syncscope.rules.layout_conversions import LayoutConversions
from syncscope.rules.linalg_check import LinalgCheck
from syncscope.rules.looped_average import LoopedAverage
from syncscope.rules.missed_overlap import MissedOverlap
from syncscope.rules.needless_autograd import NeedlessAutograd
from syncscope.rules.operator_sync import OperatorSync
from syncscope.rules.outside_graphs import OutsideGraphs
from syncscope.rules.pageable_copy import PageableCopy
from syncscope.rules.periodic_stall import PeriodicStall
from syncscope.rules.pinned_allocation import PinnedAllocation
from syncscope.rules.pipeline_bubble import PipelineBubble
from syncscope.rules.polling_loop import PollingLoop
from syncscope.rules.rare_sync import RareSync
from syncscope.rules.reduction_every_pass import ReductionEveryPass
from syncscope.rules.repeated_gathers import RepeatedGathers
from syncscope.rules.scalar_read import ScalarRead
from syncscope.rules.serial_devices import SerialDevices
from syncscope.rules.shape_stall import ShapeStall
from syncscope.rules.slow_data_loader import SlowDataLoader
from syncscope.rules.slow_host_work import SlowHostWork
from syncscope.rules.slow_launch import SlowLaunch
from syncscope.rules.slow_step import SlowStep
from syncscope.rules.stage_waits import StageWaits
from syncscope.rules.straggler import Straggler
from syncscope.rules.tensor_as_bool import TensorAsBool
from syncscope.rules.tensor_exchanges import TensorExchanges
from syncscope.rules.tensor_print import TensorPrint
from syncscope.rules.tiny_kernels import TinyKernels
from syncscope.rules.unfused_attention import UnfusedAttention
from syncscope.rules.unfused_optimizer import UnfusedOptimizer
from syncscope.rules.unused_parameters import UnusedParameters
from syncscope.rules.warm_up import WarmUp
from syncscope.rules.zeroed_gradients import ZeroedGradients

__all__ = ["RULES", "SYNC_RULES", "TRACE_RULES"]

# From the specific to the general: printing and linalg both end in a scalar read, for example.
SYNC_RULES: tuple[SyncRule, ...] = (
    LaunchBlocking(),
    AllocatorRelease(),
    PinnedAllocation(),
    CustomOperator(),
    PollingLoop(),
    BackgroundCopy(),
    PageableCopy(),
    TensorPrint(),
    GradScaler(),
    LinalgCheck(),
    DataDependentShape(),
    TensorAsBool(),
    ScalarRead(),
    HostConstant(),
    BlockingUpload(),
    CopyToHost(),
    ExplicitSynchronize(),
    OperatorSync(),
)
TRACE_RULES: tuple[TraceRule, ...] = (
    AnomalyDetection(),
    Barrier(),
    UnusedParameters(),
    LaunchQueueFull(),
    SlowDataLoader(),
    AllocatorChurn(),
    CopyOnComputeStream(),
    DataParallel(),
    SerialDevices(),
    ReductionEveryPass(),
    RepeatedGathers(),
    MissedOverlap(),
    TensorExchanges(),
    StageWaits(),
    ExposedCommunication(),
    WarmUp(),
    SlowStep(),
    PeriodicStall(),
    RareSync(),
    ShapeStall(),
    SlowLaunch(),
    CostlyMetrics(),
    GradientCheckpointing(),
    DeterministicFill(),
    ZeroedGradients(),
    NeedlessAutograd(),
    UnfusedOptimizer(),
    LoopedAverage(),
    Fp32Products(),
    FullPrecision(),
    LayoutConversions(),
    UnfusedAttention(),
    TinyKernels(),
    OutsideGraphs(),
    SlowHostWork(),
    CpuContention(),
)

RULES: dict[str, Rule] = {
    rule.name: rule for rule in (*SYNC_RULES, *TRACE_RULES, Straggler(), HeavyStage(), PipelineBubble())
}
