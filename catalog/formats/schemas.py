"""The columns that Nautilus 2.x writes for each built-in type, in the notation of `columns`.

Order matters: Nautilus reads several of these types by position.
"""

TIMES = "ts_event:time ts_init:time"
STEPS = "price_precision:uint8 size_precision:uint8 price_increment size_increment"
LIMITS = "max_quantity? min_quantity? max_notional? min_notional? max_price? min_price?"
LIFE = "activation_ns:time expiration_ns:time"
ENDING = f"margin_init margin_maint tick_scheme? info:json? {TIMES}"
ORDER = "trader_id strategy_id instrument_id client_order_id"
POSITION = "trader_id strategy_id instrument_id position_id account_id"

MARKET_DATA = {
    "QuoteTick": f"""
        bid_price:decimal ask_price:decimal bid_size:decimal ask_size:decimal {TIMES}
    """,
    "TradeTick": f"price:decimal size:decimal aggressor_side:enum trade_id {TIMES}",
    "Bar": f"open:decimal high:decimal low:decimal close:decimal volume:decimal {TIMES}",
    "OrderBookDelta": f"""
        action:enum side:enum price:decimal? size:decimal? order_id:uint64 flags:uint8
        sequence:uint64 {TIMES}
    """,
    "OrderBookDepth": f"bids:levels asks:levels flags:uint8 sequence:uint64 {TIMES}",
    "MarkPriceUpdate": f"value:decimal? {TIMES}",
    "IndexPriceUpdate": f"value:decimal? {TIMES}",
    "FundingRateUpdate": f"rate interval:uint64? next_funding_ns:time? {TIMES}",
    "InstrumentStatus": f"""
        action:enum {TIMES} reason? trading_event? is_trading:bool? is_quoting:bool?
        is_short_sell_restricted:bool?
    """,
    "InstrumentClose": f"close_price:decimal? close_type:enum {TIMES}",
    "OptionGreeks": f"""
        convention:enum delta:double gamma:double vega:double theta:double rho:double
        mark_iv:double? bid_iv:double? ask_iv:double? underlying_price:double? open_interest:double?
        {TIMES}
    """,
}

INSTRUMENTS = {
    "BettingInstrument": f"""
        id raw_symbol venue_name currency event_type_id:uint64 event_type_name competition_id:uint64
        competition_name event_id:uint64 event_name event_country_code event_open_date:time
        betting_type market_id market_name market_type market_start_time:time selection_id:uint64
        selection_name selection_handicap:double {STEPS} {LIMITS} {ENDING}
    """,
    "BinaryOption": f"""
        id raw_symbol asset_class currency {STEPS} {LIFE} outcome? description? {LIMITS} {ENDING}
        event_id?
    """,
    "Cfd": f"""
        id raw_symbol asset_class base_currency? quote_currency {STEPS} lot_size? {LIMITS} {ENDING}
    """,
    "Commodity": f"id raw_symbol asset_class quote_currency {STEPS} lot_size? {LIMITS} {ENDING}",
    "CryptoFuture": f"""
        id raw_symbol underlying quote_currency settlement_currency is_inverse:bool {LIFE} {STEPS}
        multiplier lot_size? {LIMITS} {ENDING}
    """,
    "CryptoFuturesSpread": f"""
        id raw_symbol underlying quote_currency settlement_currency is_inverse:bool strategy_type
        {LIFE} {STEPS} multiplier lot_size {LIMITS} {ENDING}
    """,
    "CryptoOption": f"""
        id raw_symbol underlying quote_currency settlement_currency is_inverse:bool option_kind
        strike_price {LIFE} {STEPS} multiplier lot_size? {LIMITS} {ENDING}
    """,
    "CryptoOptionSpread": f"""
        id raw_symbol underlying quote_currency settlement_currency is_inverse:bool strategy_type
        {LIFE} {STEPS} multiplier lot_size {LIMITS} {ENDING}
    """,
    "CryptoPerpetual": f"""
        id raw_symbol base_currency quote_currency settlement_currency is_inverse:bool {STEPS}
        multiplier lot_size? {LIMITS} {ENDING}
    """,
    "CurrencyPair": f"""
        id raw_symbol base_currency quote_currency {STEPS} multiplier lot_size? {LIMITS} {ENDING}
    """,
    "Equity": f"""
        id raw_symbol currency price_precision:uint8 price_increment lot_size? isin? max_quantity?
        min_quantity? max_price? min_price? {ENDING}
    """,
    "FuturesContract": f"""
        id raw_symbol underlying asset_class exchange? currency {STEPS} multiplier lot_size {LIFE}
        max_quantity? min_quantity? max_price? min_price? {ENDING}
    """,
    "FuturesSpread": f"""
        id raw_symbol underlying strategy_type asset_class exchange? currency {STEPS} multiplier
        lot_size max_quantity? min_quantity? max_price? min_price? {LIFE} {ENDING}
    """,
    "IndexInstrument": f"""
        id raw_symbol currency price_precision:uint8 price_increment size_precision:uint8
        size_increment tick_scheme? info:json? {TIMES}
    """,
    "OptionContract": f"""
        id raw_symbol underlying asset_class exchange? option_kind strike_price currency {LIFE}
        {STEPS} multiplier lot_size max_quantity? min_quantity? max_price? min_price? {ENDING}
    """,
    "OptionSpread": f"""
        id raw_symbol underlying strategy_type asset_class exchange? currency {STEPS} multiplier
        lot_size max_quantity? min_quantity? max_price? min_price? {LIFE} {ENDING}
    """,
    "PerpetualContract": f"""
        id raw_symbol underlying asset_class base_currency? quote_currency settlement_currency
        is_inverse:bool {STEPS} multiplier lot_size {LIMITS} {ENDING}
    """,
    "TokenizedAsset": f"""
        id raw_symbol asset_class base_currency quote_currency isin? {STEPS} multiplier lot_size?
        {LIMITS} {ENDING}
    """,
}

RECORDS = {
    "AccountState": f"""
        account_id account_type base_currency? balances:json margins:json is_reported:bool event_id
        {TIMES} info:json?
    """,
    "ExecutionMassStatus": """
        client_id account_id venue report_id ts_init:time order_reports:json fill_reports:json
        position_reports:json
    """,
    "FillReport": f"""
        account_id instrument_id venue_order_id trade_id order_side last_qty last_px commission
        liquidity_side report_id {TIMES} client_order_id? venue_position_id?
    """,
    "OrderAccepted": f"{ORDER} venue_order_id account_id event_id {TIMES} reconciliation:bool",
    "OrderCancelRejected": f"""
        {ORDER} reason event_id {TIMES} reconciliation:bool venue_order_id? account_id?
    """,
    "OrderCanceled": f"{ORDER} event_id {TIMES} reconciliation:bool venue_order_id? account_id?",
    "OrderDenied": f"{ORDER} reason event_id {TIMES}",
    "OrderEmulated": f"{ORDER} event_id {TIMES}",
    "OrderExpired": f"{ORDER} event_id {TIMES} reconciliation:bool venue_order_id? account_id?",
    "OrderFillVoided": f"""
        {ORDER} venue_order_id account_id correction_id trade_id voided_qty commission_voided?
        order_side order_type last_px currency liquidity_side position_id? reason? info:json?
        event_id {TIMES} reconciliation:bool is_reopened:bool causation_id?
    """,
    "OrderFilled": f"""
        {ORDER} venue_order_id account_id trade_id order_side order_type last_qty last_px currency
        liquidity_side event_id {TIMES} reconciliation:bool position_id? commission? info:json?
    """,
    "OrderInitialized": f"""
        {ORDER} order_side order_type quantity time_in_force post_only:bool reduce_only:bool
        quote_quantity:bool reconciliation:bool event_id {TIMES} price? trigger_price? trigger_type?
        limit_offset? trailing_offset? trailing_offset_type? expire_time:time? display_qty?
        emulation_trigger? trigger_instrument_id? contingency_type? order_list_id?
        linked_order_ids:json? parent_order_id? exec_algorithm_id? exec_algorithm_params:json?
        exec_spawn_id? tags:json? activation_price?
    """,
    "OrderModifyRejected": f"""
        {ORDER} reason event_id {TIMES} reconciliation:bool venue_order_id? account_id?
    """,
    "OrderPendingCancel": f"""
        {ORDER} account_id? event_id {TIMES} reconciliation:bool venue_order_id?
    """,
    "OrderPendingUpdate": f"""
        {ORDER} account_id? event_id {TIMES} reconciliation:bool venue_order_id?
    """,
    "OrderRejected": f"""
        {ORDER} account_id reason event_id {TIMES} reconciliation:bool due_post_only:bool
    """,
    "OrderReleased": f"{ORDER} released_price event_id {TIMES}",
    "OrderSnapshot": f"""
        {ORDER} venue_order_id? position_id? account_id? last_trade_id? order_type order_side
        quantity price? trigger_price? trigger_type? limit_offset? trailing_offset?
        trailing_offset_type? time_in_force expire_time:time? filled_qty liquidity_side? avg_px?
        slippage? commissions:json status is_post_only:bool is_reduce_only:bool
        is_quote_quantity:bool display_qty? emulation_trigger? trigger_instrument_id?
        contingency_type? order_list_id? linked_order_ids:json? parent_order_id? exec_algorithm_id?
        exec_algorithm_params:json? exec_spawn_id? tags:json? init_id ts_init:time ts_last:time
        activation_price?
    """,
    "OrderStatusReport": """
        account_id instrument_id client_order_id? venue_order_id order_side order_type time_in_force
        order_status quantity filled_qty report_id ts_accepted:time ts_last:time ts_init:time
        order_list_id? venue_position_id? linked_order_ids:json? parent_order_id? contingency_type
        expire_time:time? price? activation_price? trigger_price? trigger_type? limit_offset?
        trailing_offset? trailing_offset_type avg_px? display_qty? post_only:bool reduce_only:bool
        cancel_reason? ts_triggered:time?
    """,
    "OrderSubmitted": f"{ORDER} account_id event_id {TIMES}",
    "OrderTriggered": f"""
        {ORDER} event_id {TIMES} reconciliation:bool venue_order_id? account_id?
    """,
    "OrderUpdated": f"""
        {ORDER} venue_order_id? account_id? quantity price? trigger_price? protection_price?
        is_quote_quantity:bool event_id {TIMES} reconciliation:bool
    """,
    "PositionAdjusted": f"""
        {POSITION} adjustment_type quantity_change? pnl_change? reason? event_id {TIMES}
    """,
    "PositionChanged": f"""
        {POSITION} opening_order_id entry side signed_qty:double quantity peak_quantity last_qty
        last_px currency avg_px_open:double avg_px_close:double? realized_return:double
        realized_pnl? unrealized_pnl event_id ts_opened:time {TIMES}
    """,
    "PositionClosed": f"""
        {POSITION} opening_order_id closing_order_id? entry side signed_qty:double quantity
        peak_quantity last_qty last_px currency avg_px_open:double avg_px_close:double?
        realized_return:double realized_pnl? unrealized_pnl duration:uint64 event_id ts_opened:time
        ts_closed:time? {TIMES}
    """,
    "PositionOpened": f"""
        {POSITION} opening_order_id entry side signed_qty:double quantity last_qty last_px currency
        avg_px_open:double realized_pnl? event_id {TIMES}
    """,
    "PositionSnapshot": f"""
        {POSITION} opening_order_id closing_order_id? entry side signed_qty:double quantity peak_qty
        quote_currency base_currency? settlement_currency avg_px_open:double avg_px_close:double?
        realized_return:double? realized_pnl? unrealized_pnl? commissions:json duration_ns:uint64?
        ts_opened:time ts_closed:time? ts_init:time ts_last:time replay_state:json?
    """,
    "PositionStatusReport": """
        account_id instrument_id position_side quantity signed_decimal_qty report_id ts_last:time
        ts_init:time venue_position_id? avg_px_open? avg_px_open_reconciliation?
        avg_px_open_precision:uint64?
    """,
}
