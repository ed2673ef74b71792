//! Tells the meter of every request that the SDK sends, its own retries included.

use aws_sdk_dynamodb::config::interceptors::{
    BeforeSerializationInterceptorContextMut, BeforeTransmitInterceptorContextRef, FinalizerInterceptorContextRef,
};
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_sdk_dynamodb::operation::batch_get_item::{BatchGetItemInput, BatchGetItemOutput};
use aws_sdk_dynamodb::operation::delete_item::{DeleteItemInput, DeleteItemOutput};
use aws_sdk_dynamodb::operation::get_item::{GetItemInput, GetItemOutput};
use aws_sdk_dynamodb::operation::put_item::{PutItemInput, PutItemOutput};
use aws_sdk_dynamodb::operation::query::{QueryInput, QueryOutput};
use aws_sdk_dynamodb::operation::scan::{ScanInput, ScanOutput};
use aws_sdk_dynamodb::types::ReturnConsumedCapacity;
use aws_smithy_runtime_api::client::orchestrator::Metadata;
use wadi_usage::{ONE, Quantity, Usage, charge};

#[derive(Debug)]
pub struct Billing;

fn kind_of(operation: &Metadata) -> Quantity {
    match (operation.service(), operation.name()) {
        ("DynamoDB", "PutItem" | "DeleteItem" | "BatchWriteItem") => Quantity::TableWrites,
        ("DynamoDB", _) => Quantity::TableReads,
        (_, name) if name.starts_with("Put") || name.starts_with("Copy") => Quantity::Puts,
        (_, name) if name.starts_with("List") => Quantity::Lists,
        (_, name) if name.starts_with("Delete") => Quantity::Deletes,
        _ => Quantity::Gets,
    }
}

impl Intercept for Billing {
    fn name(&self) -> &'static str {
        "Billing"
    }

    /// Only DynamoDB knows the size of an item that is replaced or deleted, or that a scan passes over.
    fn modify_before_serialization(
        &self,
        context: &mut BeforeSerializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        macro_rules! ask_for_units {
            ($($input:ty),*) => {$(
                if let Some(input) = context.input_mut().downcast_mut::<$input>() {
                    input.return_consumed_capacity = Some(ReturnConsumedCapacity::Total);
                }
            )*};
        }
        ask_for_units!(GetItemInput, BatchGetItemInput, QueryInput, ScanInput, PutItemInput, DeleteItemInput);
        Ok(())
    }

    fn read_before_transmit(
        &self,
        _: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(operation) = config.load::<Metadata>() {
            charge(Usage::of(kind_of(operation), 1));
        }
        Ok(())
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let Some(Ok(output)) = context.output_or_error() else { return Ok(()) };
        let mut usage = Usage::default();
        macro_rules! add_units {
            ($quantity:ident: $($output:ty),*) => {$(
                if let Some(output) = output.downcast_ref::<$output>() {
                    let units: f64 = output.consumed_capacity().iter().filter_map(|it| it.capacity_units).sum();
                    usage[Quantity::$quantity] = (units * ONE as f64) as u64;
                }
            )*};
        }
        add_units!(ReadUnits: GetItemOutput, BatchGetItemOutput, QueryOutput, ScanOutput);
        add_units!(WriteUnits: PutItemOutput, DeleteItemOutput);
        charge(usage);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use wadi_aws::mock::{Answer, Server};
    use wadi_store::{Blobs, Key, Table};
    use wadi_usage::Receipt;

    use super::super::{dynamodb, s3};
    use super::*;

    #[tokio::test]
    async fn a_retry_is_a_request_and_the_units_are_those_that_dynamodb_names() {
        let found = Answer::http(200, &[], r#"{"ConsumedCapacity": {"CapacityUnits": 3.0}}"#);
        let server = Server::start([Answer::json_error(500, "InternalServerError"), found]).await.unwrap();
        let client = dynamodb::client(&server.config().await, dynamodb::ATTEMPT_TIMEOUT);
        let (table, receipt) = (dynamodb::DynamoTable { client, name: "table".into() }, Receipt::default());

        receipt.during(table.get(&Key::new("p", "s"))).await.unwrap();

        assert_eq!(receipt.total(), Usage::of(Quantity::TableReads, 2).and(Quantity::ReadUnits, 3));
        assert!(String::from_utf8_lossy(&server.requests()[0].body).contains(r#""ReturnConsumedCapacity":"TOTAL""#));
    }

    #[tokio::test]
    async fn each_batch_of_a_deletion_is_a_request() {
        let server = Server::start([Answer::http(200, &[], "<DeleteResult></DeleteResult>")]).await.unwrap();
        let blobs = s3::S3Blobs { client: s3::client(&server.config().await), bucket: "bucket".into() };
        let (names, receipt) = ((0..1001).map(|number| number.to_string()).collect::<Vec<_>>(), Receipt::default());

        receipt.during(blobs.delete(&names)).await.unwrap();

        assert_eq!(receipt.total(), Usage::of(Quantity::Deletes, 2));
    }
}
