use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::Checked;
use crate::{BLOB_NAME_BYTES_MAX, BLOB_NAME_SEGMENT_BYTES_MAX, BlobInfo, Store};

pub async fn a_range_gives_the_part_that_lies_within_the_blob(store: &Store) -> Checked {
    for size in [0, 10, 3_000_000] {
        let name = format!("ranges/{size}");
        let bytes: Bytes = (0..size).map(|index| (index % 251) as u8).collect();
        let edges = [0, 1, size / 2, size, size + 1, u64::MAX];
        assert_eq!(store.blobs.get(&name, None).await?, None);
        assert_eq!(store.blobs.get(&name, Some(0..0)).await?, None);
        assert_eq!(store.blobs.get(&name, Some(1..5)).await?, None);

        store.blobs.put(&name, bytes.clone()).await?;
        store.blobs.put(&name, bytes.clone()).await?;

        assert!(store.blobs.get(&name, None).await? == Some(bytes.clone()));
        for (start, end) in edges.into_iter().flat_map(|start| edges.map(|end| (start, end))) {
            let wanted = bytes.slice(start.min(end).min(size) as usize..end.min(size) as usize);
            let got = store.blobs.get(&name, Some(Range { start, end })).await?;
            assert!(got == Some(wanted), "{start}..{end} of {size} bytes");
        }
    }
    Ok(())
}

pub async fn any_allowed_name_comes_back_as_it_was(store: &Store) -> Checked {
    let mut longest = format!("names/{}", format!("{}/", "x".repeat(BLOB_NAME_SEGMENT_BYTES_MAX)).repeat(3));
    longest += &"y".repeat(BLOB_NAME_BYTES_MAX - longest.len());
    let mut names: Vec<_> =
        ["a b", "a+b", "a%20b", "<&>'\"", "?x=1#y", "é", "🌊"].map(|end| format!("names/{end}")).into();
    names.push(longest);
    names.sort();
    for name in &names {
        store.blobs.put(name, name.clone().into()).await?;
    }

    for name in &names {
        assert_eq!(store.blobs.get(name, None).await?, Some(name.clone().into()));
    }
    assert_eq!(names_of(store.blobs.list("names/", None, 100).await?), names);
    store.blobs.delete(&names).await?;
    assert_eq!(store.blobs.list("names/", None, 100).await?, []);
    Ok(())
}

pub async fn a_listing_is_ordered_and_resumable(store: &Store) -> Checked {
    let names = ["lisa/1", "list/%", "list/10", "list/9", "list/B", "list/a/1", "list/a/2", "list/ab", "listed/1"];
    for name in names.iter().rev() {
        store.blobs.put(name, Bytes::from_static(name.as_bytes())).await?;
    }

    for prefix in ["lis", "list/", "list/a", "list/%", "list/_", "list/b"] {
        for after in [None, Some(""), Some("a"), Some("list/9"), Some("list/a/1"), Some("list/aa"), Some("z")] {
            for limit in [0, 2, usize::MAX] {
                let wanted: Vec<_> = names
                    .into_iter()
                    .filter(|name| name.starts_with(prefix) && after.is_none_or(|after| *name > after))
                    .map(|name| BlobInfo { name: name.to_owned(), size: name.len() as u64 })
                    .take(limit)
                    .collect();
                assert_eq!(store.blobs.list(prefix, after, limit).await?, wanted, "{prefix} after {after:?}");
            }
        }
    }
    Ok(())
}

/// Past S3's 1,000 for a listing and for a delete.
pub async fn many_blobs_are_listed_and_deleted(store: &Store) -> Checked {
    let mut names: Vec<_> = (0..1010).map(|number| format!("many/{number:04}")).collect();
    stream::iter(&names).map(|name| store.blobs.put(name, "x".into())).buffer_unordered(16).try_collect::<()>().await?;
    assert_eq!(names_of(store.blobs.list("many/", None, 1005).await?), names[..1005]);

    let kept = names.remove(500);
    names.extend(["many/missing".to_owned(), "many/0000".to_owned()]);
    store.blobs.delete(&names).await?;
    store.blobs.delete(&[]).await?;

    assert_eq!(names_of(store.blobs.list("many/", None, 2000).await?), [kept]);
    assert_eq!(store.blobs.get("many/0000", None).await?, None);
    Ok(())
}

pub async fn bad_names_are_refused(store: &Store) -> Checked {
    let (long_segment, long) =
        ("x".repeat(BLOB_NAME_SEGMENT_BYTES_MAX + 1), "x/".repeat(BLOB_NAME_BYTES_MAX / 2) + "x");
    for name in ["", "/a", "a/", "a//b", "a/../b", "./a", "a\nb", &long_segment, &long] {
        assert!(store.blobs.put(name, "x".into()).await.is_err(), "{name:?}");
        assert!(store.blobs.get(name, None).await.is_err(), "{name:?}");
        assert!(store.blobs.delete(&[name.to_owned()]).await.is_err(), "{name:?}");
    }
    Ok(())
}

fn names_of(blobs: Vec<BlobInfo>) -> Vec<String> {
    blobs.into_iter().map(|blob| blob.name).collect()
}
