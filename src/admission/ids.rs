//! The ids by which the parts of admission refer to each other's items.

macro_rules! ids {
    ($($id:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(super) struct $id(usize);

        impl From<usize> for $id {
            fn from(index: usize) -> Self {
                Self(index)
            }
        }

        impl From<$id> for usize {
            fn from(id: $id) -> Self {
                id.0
            }
        }
    )*};
}

ids!(ConnectionId, TenantId, NodeId, RouteId, ShareId, FlowId, WaiterId);
