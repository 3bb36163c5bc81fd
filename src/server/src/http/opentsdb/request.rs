//! A request to one of OpenTSDB's routes.

use axum::extract::{FromRequest, Request};

use super::unsupported::{self, is_on};
use crate::http::ServerState;
use crate::http::error::ErrorResponse;
use crate::http::request::ApiRequest;

/// One whose parameters ask for nothing that skein lacks.
pub(super) struct Supported(pub(super) ApiRequest);

impl FromRequest<ServerState> for Supported {
    type Rejection = ErrorResponse;

    async fn from_request(request: Request, state: &ServerState) -> Result<Self, ErrorResponse> {
        let request = ApiRequest::from_request(request, state).await?;
        unsupported::check_parameters(&request.parameters)?;
        Ok(Self(request))
    }
}

impl ApiRequest {
    pub(super) fn flag(&self, name: &str) -> bool {
        self.parameter(name).is_some_and(is_on)
    }
}
