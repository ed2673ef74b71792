//! Error responses of the APIs for ACLs, quotas and credentials.

use std::collections::BTreeSet;

use super::{Failure, each};
use crate::messages::{
    alter_client_quotas, alter_user_scram_credentials, create_acls, delete_acls, describe_acls, describe_client_quotas,
    describe_user_scram_credentials,
};

pub(super) fn describe_acls(failure: &Failure) -> describe_acls::Response {
    describe_acls::Response { error_code: failure.code, error_message: failure.message(), ..Default::default() }
}

pub(super) fn create_acls(request: &create_acls::Request, failure: &Failure) -> create_acls::Response {
    let result = |_: &_| create_acls::AclCreationResult { error_code: failure.code, error_message: failure.message() };
    create_acls::Response { results: each(&request.creations, result), ..Default::default() }
}

pub(super) fn delete_acls(request: &delete_acls::Request, failure: &Failure) -> delete_acls::Response {
    let filter_results = each(&request.filters, |_| delete_acls::DeleteAclsFilterResult {
        error_code: failure.code,
        error_message: failure.message(),
        matching_acls: Vec::new(),
    });
    delete_acls::Response { filter_results, ..Default::default() }
}

pub(super) fn describe_quotas(failure: &Failure) -> describe_client_quotas::Response {
    describe_client_quotas::Response {
        error_code: failure.code,
        error_message: failure.message(),
        ..Default::default()
    }
}

pub(super) fn alter_quotas(request: &alter_client_quotas::Request, failure: &Failure) -> alter_client_quotas::Response {
    let entries = each(&request.entries, |entry| alter_client_quotas::EntryResult {
        error_code: failure.code,
        error_message: failure.message(),
        entity: entry.entity.clone(),
    });
    alter_client_quotas::Response { entries, ..Default::default() }
}

pub(super) fn describe_credentials(failure: &Failure) -> describe_user_scram_credentials::Response {
    let (error_code, error_message) = (failure.code, failure.message());
    describe_user_scram_credentials::Response { error_code, error_message, ..Default::default() }
}

pub(super) fn alter_credentials(
    request: &alter_user_scram_credentials::Request,
    failure: &Failure,
) -> alter_user_scram_credentials::Response {
    let deleted = request.deletions.iter().map(|deletion| &deletion.name);
    let users: BTreeSet<&String> = deleted.chain(request.upsertions.iter().map(|upsertion| &upsertion.name)).collect();
    let result = |user: &String| alter_user_scram_credentials::AlterUserScramCredentialsResult {
        user: user.clone(),
        error_code: failure.code,
        error_message: failure.message(),
    };
    alter_user_scram_credentials::Response { results: users.into_iter().map(result).collect(), ..Default::default() }
}
