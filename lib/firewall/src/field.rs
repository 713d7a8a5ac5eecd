//! The offsets of fields in the kernel's structures, as `linux/bpf.h` has them.

// struct bpf_sock_addr
pub const GIVEN_IPV4: i16 = 4;
pub const GIVEN_IPV6: i16 = 8;
pub const GIVEN_PORT: i16 = 24;
pub const CALLING_TYPE: i16 = 32;
pub const CALLING_SOCKET: i16 = 64;
// struct __sk_buff
pub const PACKET_LENGTH: i16 = 0;
pub const PACKET_ETHERTYPE: i16 = 16;
pub const PACKET_DEVICE: i16 = 40;
pub const PACKET_START: i16 = 76;
pub const PACKET_END: i16 = 80;
pub const PACKET_SOCKET: i16 = 168;
// struct bpf_sock
pub const SOCKET_PORT: i16 = 44;
pub const SOCKET_STATE: i16 = 72;
// struct bpf_sock_ops
pub const EVENT: i16 = 0;
pub const EVENT_ARGUMENT: i16 = 4;
pub const EVENT_FAMILY: i16 = 20;
pub const EVENT_PEER_IPV4: i16 = 24;
pub const EVENT_PEER_IPV6: i16 = 32;
pub const EVENT_PORT: i16 = 68;
pub const EVENT_CALLBACKS: i16 = 84;
pub const EVENT_SOCKET: i16 = 184;
// struct bpf_sk_lookup
pub const LOOKUP_FAMILY: i16 = 8;
pub const LOOKUP_PROTOCOL: i16 = 12;
pub const CALLER_IPV4: i16 = 16;
pub const CALLER_IPV6: i16 = 20;
pub const CALLER_PORT: i16 = 36;
pub const LOOKUP_PORT: i16 = 60;
