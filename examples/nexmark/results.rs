//! What each query writes, as JSON.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct HotItem {
    pub window_start: i64,
    pub auction: i64,
    pub count: u64,
}

#[derive(Serialize, Deserialize)]
pub struct HighestBid {
    pub window_start: i64,
    pub auction: i64,
    pub bidder: i64,
    pub price: i64,
}

#[derive(Serialize, Deserialize)]
pub struct NewSeller {
    pub window_start: i64,
    pub id: i64,
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct WinningBid {
    pub auction: i64,
    pub bidder: i64,
    pub price: i64,
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub bidder: i64,
    pub start: i64,
    pub end: i64,
    pub count: u64,
}

#[derive(Serialize, Deserialize)]
pub struct CategoryBid {
    pub auction: i64,
    pub bidder: i64,
    pub price: i64,
    pub ts: i64,
    pub seller: i64,
}

#[derive(Serialize, Deserialize)]
pub struct StatedBid {
    pub bidder: i64,
    pub ts: i64,
    pub state: Option<String>,
}
