"""One file for each rule, with its explanation beside its check."""

from syncscope.diagnosis.rule import Rule, SyncRule, TraceRule
from syncscope.rules.gpu.copy_on_compute_stream import CopyOnComputeStream
from syncscope.rules.gpu.fp32_products import Fp32Products
from syncscope.rules.gpu.full_precision import FullPrecision
from syncscope.rules.gpu.layout_conversions import LayoutConversions
from syncscope.rules.gpu.unfused_attention import UnfusedAttention
from syncscope.rules.host.allocator_churn import AllocatorChurn
from syncscope.rules.host.costly_metrics import CostlyMetrics
from syncscope.rules.host.cpu_contention import CpuContention
from syncscope.rules.host.launch_queue_full import LaunchQueueFull
from syncscope.rules.host.looped_average import LoopedAverage
from syncscope.rules.host.outside_graphs import OutsideGraphs
from syncscope.rules.host.slow_data_loader import SlowDataLoader
from syncscope.rules.host.slow_host_work import SlowHostWork
from syncscope.rules.host.slow_launch import SlowLaunch
from syncscope.rules.host.tiny_kernels import TinyKernels
from syncscope.rules.host.unfused_optimizer import UnfusedOptimizer
from syncscope.rules.parallel.data_parallel import DataParallel
from syncscope.rules.parallel.exposed_communication import ExposedCommunication
from syncscope.rules.parallel.heavy_stage import HeavyStage
from syncscope.rules.parallel.missed_overlap import MissedOverlap
from syncscope.rules.parallel.pipeline_bubble import PipelineBubble
from syncscope.rules.parallel.reduction_every_pass import ReductionEveryPass
from syncscope.rules.parallel.repeated_gathers import RepeatedGathers
from syncscope.rules.parallel.serial_devices import SerialDevices
from syncscope.rules.parallel.stage_waits import StageWaits
from syncscope.rules.parallel.straggler import Straggler
from syncscope.rules.parallel.tensor_exchanges import TensorExchanges
from syncscope.rules.stalls.periodic_stall import PeriodicStall
from syncscope.rules.stalls.shape_stall import ShapeStall
from syncscope.rules.stalls.slow_step import SlowStep
from syncscope.rules.stalls.warm_up import WarmUp
from syncscope.rules.switches.anomaly_detection import AnomalyDetection
from syncscope.rules.switches.barrier import Barrier
from syncscope.rules.switches.deterministic_fill import DeterministicFill
from syncscope.rules.switches.gradient_checkpointing import GradientCheckpointing
from syncscope.rules.switches.launch_blocking import LaunchBlocking
from syncscope.rules.switches.needless_autograd import NeedlessAutograd
from syncscope.rules.switches.unused_parameters import UnusedParameters
from syncscope.rules.switches.zeroed_gradients import ZeroedGradients
from syncscope.rules.syncs.allocator_release import AllocatorRelease
from syncscope.rules.syncs.background_copy import BackgroundCopy
from syncscope.rules.syncs.blocking_upload import BlockingUpload
from syncscope.rules.syncs.copy_to_host import CopyToHost
from syncscope.rules.syncs.custom_operator import CustomOperator
from syncscope.rules.syncs.data_dependent_shape import DataDependentShape
from syncscope.rules.syncs.explicit_synchronize import ExplicitSynchronize
from syncscope.rules.syncs.grad_scaler import GradScaler
from syncscope.rules.syncs.host_constant import HostConstant
from syncscope.rules.syncs.linalg_check import LinalgCheck
from syncscope.rules.syncs.operator_sync import OperatorSync
from syncscope.rules.syncs.pageable_copy import PageableCopy
from syncscope.rules.syncs.pinned_allocation import PinnedAllocation
from syncscope.rules.syncs.polling_loop import PollingLoop
from syncscope.rules.syncs.rare_sync import RareSync
from syncscope.rules.syncs.scalar_read import ScalarRead
from syncscope.rules.syncs.tensor_as_bool import TensorAsBool
from syncscope.rules.syncs.tensor_print import TensorPrint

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
