//! `cudaError_t`.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Error(pub u32);

pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! errors {
    ($($code:literal $($constant:ident)? $name:literal $text:literal,)*) => {
        impl Error {
            $($(pub const $constant: Self = Self($code);)?)*

            /// Its name and its description, as programs print them.
            pub fn texts(self) -> (&'static str, &'static str) {
                match self.0 {
                    0 => ("cudaSuccess", "no error"),
                    $($code => (concat!("cudaError", $name), $text),)*
                    _ => ("unrecognized error code", "unrecognized error code"),
                }
            }
        }
    };
}

errors! {
    1 INVALID_VALUE "InvalidValue" "invalid argument",
    2 OUT_OF_MEMORY "MemoryAllocation" "out of memory",
    3 "InitializationError" "initialization error",
    4 "CudartUnloading" "driver shutting down",
    9 INVALID_CONFIGURATION "InvalidConfiguration" "invalid configuration argument",
    12 INVALID_PITCH "InvalidPitchValue" "invalid pitch argument",
    13 INVALID_SYMBOL "InvalidSymbol" "invalid device symbol",
    20 INVALID_CHANNELS "InvalidChannelDescriptor" "invalid channel descriptor",
    21 INVALID_DIRECTION "InvalidMemcpyDirection" "invalid copy direction for memcpy",
    26 INVALID_FILTER "InvalidFilterSetting" "linear filtering not supported for non-float type",
    35 "InsufficientDriver" "CUDA driver version is insufficient for CUDA runtime version",
    52 MISSING_CONFIGURATION "MissingConfiguration" "__global__ function call is not configured",
    98 INVALID_FUNCTION "InvalidDeviceFunction" "invalid device function",
    100 "NoDevice" "no CUDA-capable device is detected",
    101 INVALID_DEVICE "InvalidDevice" "invalid device ordinal",
    209 NO_KERNEL_IMAGE "NoKernelImageForDevice" "no kernel image is available for execution on the device",
    215 UNSUPPORTED_LIMIT "UnsupportedLimit" "limit is not supported on this architecture",
    217 "PeerAccessUnsupported" "peer access is not supported between these two devices",
    400 INVALID_HANDLE "InvalidResourceHandle" "invalid resource handle",
    401 ILLEGAL_STATE "IllegalState" "the operation cannot be performed in the present state",
    600 NOT_READY "NotReady" "device not ready",
    700 ILLEGAL_ADDRESS "IllegalAddress" "an illegal memory access was encountered",
    701 "LaunchOutOfResources" "too many resources requested for launch",
    702 "LaunchTimeout" "the launch timed out and was terminated",
    710 ASSERTION "Assert" "device-side assert triggered",
    712 ALREADY_REGISTERED "HostMemoryAlreadyRegistered" "part or all of the requested memory range is already mapped",
    713 NOT_REGISTERED "HostMemoryNotRegistered" "pointer does not correspond to a registered memory region",
    716 MISALIGNED "MisalignedAddress" "misaligned address",
    719 LAUNCH_FAILURE "LaunchFailure" "unspecified launch failure",
    720 TOO_MANY_BLOCKS "CooperativeLaunchTooLarge" "too many blocks in cooperative launch",
    800 "NotPermitted" "operation not permitted",
    801 NOT_SUPPORTED "NotSupported" "operation not supported",
    900 CAPTURE_UNSUPPORTED "StreamCaptureUnsupported" "operation not permitted when stream is capturing",
    901 CAPTURE_INVALIDATED "StreamCaptureInvalidated" "operation failed due to a previous error during capture",
    903 CAPTURE_UNMATCHED "StreamCaptureUnmatched" "the capture was not initiated in this stream",
    904 CAPTURE_UNJOINED "StreamCaptureUnjoined" "capturing stream has unjoined work",
    905 CAPTURE_ISOLATION "StreamCaptureIsolation" "dependency created on uncaptured work in another stream",
    906 CAPTURE_IMPLICIT "StreamCaptureImplicit" "operation would make the legacy stream depend on a capturing blocking stream",
    907 CAPTURED_EVENT "CapturedEvent" "operation not permitted on an event last recorded in a capturing stream",
    910 UPDATE_FAILURE "GraphExecUpdateFailure" "the graph update was not performed because it included changes which violated constraints specific to instantiated graph update",
    999 "Unknown" "unknown error",
}

pub fn require(condition: bool, error: Error) -> Result {
    condition.then_some(()).ok_or(error)
}
